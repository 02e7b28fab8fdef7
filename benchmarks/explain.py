"""Runs every probe on ResNet-50 and BERT-base, and holds the figures against NVML and PyTorch's CUDA events.

    python benchmarks/explain.py WORK [MODEL ...] [--set KEY=VALUE ...]

It needs a GPU and PyTorch with CUDA. The weights are seeded. It leaves WORK/<model>/result.json and report.html, and
exits 1 if a probe failed or a figure disagrees.
"""

import argparse
import contextlib
import importlib
import itertools
import json
import statistics
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trtflow
from trtflow.engine.profiling import plan_of
from trtflow.pipeline.observer import Observer
from trtflow.recipe.sections.benchmark import PROBES
from trtflow.report.answers import all_on, known_bytes
from trtflow.units import format_bytes

SEEDED = Path(__file__).resolve().parent / "models" / "seeded.py"
TOKENS = {"shape": ["batch", 128], "dtype": "int64"}
INPUTS = {
    "resnet-50": {"pixel_values": {"shape": ["batch", 3, 224, 224]}},
    "bert-base": {"input_ids": TOKENS | {"range": [0, 30521]}, "attention_mask": TOKENS},
}
# Validation then compiles the kernels of all but one batch of the sweep, while the models still run side by side.
PROFILES = [{"batch": 1}, {"batch": {"min": 2, "opt": 8, "max": 32}}]
BENCHMARK = {"shapes": {"batch": [1, 8, 32]}, "duration": "100ms", "budget": {"p99": "20ms"}}
PROBING = {"probes": "all", "pauses": ["100ms", "15s"], "pause_repeats": 1}
TIMES_AGREE, MEMORY_AGREES = 0.05, 0.1
START = time.perf_counter()


def say(model, text):
    print(f"[{time.perf_counter() - START:3.0f} s] {model}: {text}\n", end="", flush=True)


class TakingTurns(Observer):
    """Lets the models be exported and built side by side, and then timed with nothing beside them."""

    def __init__(self, model, ready, turn):
        self._model, self._ready, self._turn = model, ready, turn
        self._to_come, self._lock, self._has_the_turn = {"check", "validate"}, threading.Lock(), False

    def finished(self, run):
        why = f": {run.reason}" if run.status in ("failed", "skipped") else ""
        say(self._model, f"{run.label} {run.status} {run.seconds:.1f} s{why}")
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


def tensor_for(name, shape):
    import torch

    if name == "pixel_values":
        return torch.randn(shape, device="cuda")
    return torch.randint(*((1, 2) if name == "attention_mask" else (0, 30522)), shape, device="cuda")


def time_with_events(plan, batch):
    """Median milliseconds of a TensorRT context with PyTorch's memory, stream, CUDA graph and events.

    Of trtflow it takes only the loaded plan, so that the kernels need not be compiled again.
    """
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    activations = torch.empty(plan.engine.device_memory_size_v2 + 1, dtype=torch.uint8, device="cuda")
    context = plan.new_context()
    assert context.set_optimization_profile_async(int(batch > 1), stream.cuda_stream)
    context.set_device_memory(activations.data_ptr(), activations.numel())
    tensors = {name: tensor_for(name, (batch, *info.shape[1:])) for name, info in plan.inputs.items()}
    for name, tensor in tensors.items():
        assert context.set_input_shape(name, tuple(tensor.shape))
    tensors |= {name: torch.empty(tuple(context.get_tensor_shape(name)), device="cuda") for name in plan.outputs}
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    torch.cuda.synchronize()
    assert context.execute_async_v3(stream.cuda_stream)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        assert context.execute_async_v3(stream.cuda_stream)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(150)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(events[50:]))


def checks(result):
    """Each a line, and whether it holds."""
    variant = result.variants[0]
    probes, rows = variant.benchmark["probes"], variant.benchmark["rows"]
    yield f"verdict {result.verdict}", result.verdict == "passed"
    yield f"probes that answered: {', '.join(probes)}", set(probes) == set(PROBES)
    if (memory := probes.get("memory")) and memory["parts"]["rest"] is not None:
        total, known = memory["total"], memory["total"] - memory["parts"]["rest"]
        steps = ", ".join(f"{step} {known_bytes(found['gpu'])}" for step, found in memory["steps"].items())
        say(result.name, f"NVML's count step by step: {steps}")
        line = f"the known parts come to {format_bytes(known)}, and NVML counts {format_bytes(total)}"
        yield f"{line} ({known / total - 1:+.1%})", abs(known / total - 1) <= MEMORY_AGREES
    else:
        yield "NVML gave no total", False
    with trtflow.Engine(result.out / variant.engine) as engine:
        for row in (rows[0], rows[-1]):
            batch, ours = row["sizes"]["batch"], row["gpu_ms"]["p50"]
            theirs = time_with_events(plan_of(engine), batch)
            line = f"GPU time at batch {batch} is {ours:.3f} ms, and {theirs:.3f} ms by PyTorch's events"
            yield f"{line} ({ours / theirs - 1:+.1%})", abs(ours / theirs - 1) <= TIMES_AGREE


def show(result):
    """Returns whether all checks hold."""
    variant, verdicts = result.variants[0], []
    print(f"\n## {result.name}", *variant.findings, sep="\n", flush=True)
    if not variant.benchmark:
        return False
    findings = (f"* {found['text']}" for found in variant.benchmark["findings"])
    print(*all_on(variant.benchmark), *findings, sep="\n", flush=True)
    for line, holds in checks(result):
        verdicts.append(holds)
        say(result.name, f"{'ok' if holds else 'WRONG'}: {line}")
    return all(verdicts)


def explain(model, work, overrides, observer):
    recipe = {
        "model": {"factory": f"{SEEDED}:{model.replace('-', '_')}"},
        "inputs": INPUTS[model],
        "build": {"precision": "fp16", "profiles": PROFILES},
        "benchmark": BENCHMARK | PROBING,
    }
    (file := work / f"{model}.yaml").write_text(json.dumps(recipe))
    with contextlib.closing(observer):
        try:
            return show(trtflow.apply(file, out=work / model, set=overrides, observer=observer))
        except Exception:
            say(model, traceback.format_exc())
            return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=list(INPUTS), metavar="MODEL", help=" or ".join(INPUTS))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    if unknown := set(given.models) - set(INPUTS):
        parser.error(f"there is no model {', '.join(unknown)}; choose from {', '.join(INPUTS)}")
    work = given.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    ready, turn = threading.Barrier(len(given.models)), threading.Lock()
    with ThreadPoolExecutor(len(given.models)) as threads:
        runs = [threads.submit(explain, name, work, given.set, TakingTurns(name, ready, turn)) for name in given.models]
        importlib.import_module("torch")
    holds = all(run.result() for run in runs)
    say("all", "every check holds" if holds else "not every check holds")
    sys.exit(not holds)


if __name__ == "__main__":
    main()
