"""Runs every probe on ResNet-50 and BERT-base, and holds the figures against NVML and PyTorch's CUDA events.

    python benchmarks/explain.py WORK [MODEL ...] [--set KEY=VALUE ...]

It needs a GPU and PyTorch with CUDA. The weights are seeded. It leaves WORK/<model>/result.json and report.html, and
exits 1 if a probe failed or a figure disagrees.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import json
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trtflow
from trtflow.engine.backends import MODULES
from trtflow.pipeline.observer import Observer
from trtflow.recipe.sections.benchmark import PROBES
from trtflow.report.answers import all_on
from trtflow.units import format_bytes

SEEDED = Path(__file__).resolve().parent / "models" / "seeded.py"
TOKENS = {"shape": ["batch", 128], "dtype": "int64"}
INPUTS = {
    "resnet-50": {"pixel_values": {"shape": ["batch", 3, 224, 224]}},
    "bert-base": {"input_ids": TOKENS | {"range": [0, 30521]}, "attention_mask": TOKENS},
}
PROFILES = [{"batch": {"min": 1, "opt": 8, "max": 32}}, {"batch": 1}]
BENCHMARK = {"probes": "all", "duration": "200ms", "pauses": ["100ms", "1s", "15s"], "pause_repeats": 1}
TIMES_AGREE, MEMORY_AGREES = 0.05, 0.1


class TakingTurns(Observer):
    """Lets the models be exported and built side by side, and then timed with nothing beside them."""

    def __init__(self, ready, turn):
        self._ready, self._turn, self._to_come, self._lock = ready, turn, {"check", "validate"}, threading.Lock()
        self._has_the_turn = False

    def finished(self, run):
        with self._lock:
            if self._to_come:
                self._to_come.discard(run.stage)
                if not self._to_come:
                    with contextlib.suppress(threading.BrokenBarrierError):
                        self._ready.wait()
                    self._has_the_turn = self._turn.acquire()

    def close(self):
        # One that failed early must not keep the others waiting.
        self._ready.abort()
        if self._has_the_turn:
            self._turn.release()


def apply(model, work, overrides, observer):
    recipe = {
        "model": {"factory": f"{SEEDED}:{model.replace('-', '_')}"},
        "inputs": INPUTS[model],
        "build": {"precision": "fp16", "workspace": "2GiB", "profiles": PROFILES},
        "benchmark": BENCHMARK | {"budget": {"p99": "20ms"}},
    }
    (file := work / f"{model}.yaml").write_text(json.dumps(recipe))
    with contextlib.closing(observer):
        return trtflow.apply(file, out=work / model, set=overrides, observer=observer)


def tensor_for(tensor, batch):
    import torch

    shape = [batch if size == "batch" else size for size in tensor["shape"]]
    if tensor["dtype"] == "int64":
        return torch.randint(*((1, 2) if "mask" in tensor["name"] else (0, 30522)), shape, device="cuda")
    return torch.randn(shape, device="cuda")


@functools.cache
def tensorrt(backend):
    """The logger must outlive all else."""
    trt = importlib.import_module(MODULES[backend])
    return trt, (logger := trt.Logger()), trt.Runtime(logger)


def time_with_events(folder, batch):
    """Median milliseconds of a plain TensorRT context in PyTorch's CUDA graph, without trtflow's runtime."""
    import torch

    manifest = json.loads((folder / "manifest.json").read_text())
    trt, _, runtime = tensorrt(manifest["backend"])
    engine = runtime.deserialize_cuda_engine((folder / "model.plan").read_bytes())
    if manifest["backend"] == "rtx":
        config = engine.create_runtime_config()
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        context = engine.create_execution_context(config)
    else:
        context = engine.create_execution_context()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    context.set_optimization_profile_async(int(batch == 1), stream.cuda_stream)
    tensors = {tensor["name"]: tensor_for(tensor, batch) for tensor in manifest["inputs"]}
    for name, tensor in tensors.items():
        context.set_input_shape(name, tuple(tensor.shape))
    for name in (tensor["name"] for tensor in manifest["outputs"]):
        tensors[name] = torch.empty(tuple(context.get_tensor_shape(name)), device="cuda")
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    torch.cuda.synchronize()
    assert context.execute_async_v3(stream.cuda_stream)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        assert context.execute_async_v3(stream.cuda_stream)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(300)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events[100:]))


def checks(result):
    """Each a line, and whether it holds."""
    variant = result.variants[0]
    probes = variant.benchmark["probes"]
    yield f"verdict {result.verdict}", result.verdict == "passed"
    yield f"probes that answered: {', '.join(probes)}", set(probes) == set(PROBES)
    if (memory := probes.get("memory")) and (total := memory["total"]):
        known = total - memory["parts"]["rest"]
        line = f"the known parts come to {format_bytes(known)}, and NVML counts {format_bytes(total)}"
        yield f"{line} ({known / total - 1:+.1%})", abs(known / total - 1) <= MEMORY_AGREES
    else:
        yield "NVML gave no total", False
    for row in (variant.benchmark["rows"][0], variant.benchmark["rows"][-1]) if variant.engine else ():
        batch, ours = row["sizes"]["batch"], row["gpu_ms"]["p50"]
        theirs = time_with_events((result.out / variant.engine).parent, batch)
        line = f"GPU time at batch {batch} is {ours:.3f} ms, and {theirs:.3f} ms by PyTorch's events"
        yield f"{line} ({ours / theirs - 1:+.1%})", abs(ours / theirs - 1) <= TIMES_AGREE


def show(result):
    """Returns whether all checks hold."""
    print(f"\n## {result.name}")
    print(", ".join(f"{run.label} {run.seconds:.0f} s" for run in result.stages if run.seconds >= 0.5))
    print(*(f"FAILED {run.reason}\n" for run in result.stages if run.status == "failed"), sep="", end="")
    if not (benchmark := result.variants[0].benchmark):
        print(*result.variants[0].findings, sep="\n")
        return False
    print(*all_on(benchmark), *(f"* {found['text']}" for found in benchmark["findings"]), sep="\n")
    verdicts = []
    for line, holds in checks(result):
        verdicts.append(holds)
        print("ok    " if holds else "WRONG ", line, flush=True)
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=list(INPUTS), metavar="MODEL", help=" or ".join(INPUTS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given, start = parser.parse_args(), time.perf_counter()
    if unknown := set(given.models) - set(INPUTS):
        parser.error(f"there is no model {', '.join(unknown)}; choose from {', '.join(INPUTS)}")
    work = given.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    ready, turn = threading.Barrier(len(given.models)), threading.Lock()
    with ThreadPoolExecutor(len(given.models)) as threads:
        runs = [threads.submit(apply, model, work, given.set, TakingTurns(ready, turn)) for model in given.models]
        importlib.import_module("torch")
    verdicts = [print(f"\nFAILED {run.exception()}") if run.exception() else show(run.result()) for run in runs]
    print(f"\n{time.perf_counter() - start:.0f} s in all")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
