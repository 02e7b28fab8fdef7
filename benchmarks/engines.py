"""Tuned engines beside the engine that people build by hand, PyTorch with a CUDA graph, and the GPU's floor.

    python benchmarks/engines.py WORK [MODEL ...] [--prepare]

A model needs its tuned recipe in benchmarks/tuned/; where there is none, run `trtflow tune` there first. By hand is
torch.onnx.export, ModelOpt AutoCast, one profile of batch 1/8/32 and Polygraphy's runner. Both have FP32 inputs and
outputs and the same weights, and must pass the same gate. It needs PyTorch with CUDA, and nvidia-modelopt.
`--prepare` only exports and converts the by-hand graphs, which takes no GPU.
What WORK holds already is not built again.
"""

import argparse
import contextlib
import json
import multiprocessing
import statistics
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import harness
import numpy as np
from harness import heading, row

import trtflow
from trtflow.accuracy.generated import generate
from trtflow.engine.backends import point_polygraphy_at
from trtflow.engine.profiling import plan_of
from trtflow.measure.racing import race
from trtflow.measure.timing import time_on_host
from trtflow.signature import Signature, Tensor

TUNED = Path(__file__).parent / "tuned"
MODELS = ("resnet-50", "mobilenet-v2", "bert-base", "vit-base")
BATCHES = (1, 8, 32)
GATE = 0.01
SECONDS = 0.2


def seeded_model(name):
    """With the weights that trtflow's export has."""
    import torch
    from models import seeded

    class Flat(torch.nn.Module):
        def forward(self, *tensors):
            return self.model(*tensors).to_tuple()

    torch.manual_seed(0)
    model = getattr(seeded, name.replace("-", "_"))()
    (flat := Flat()).model = model
    return flat.eval().requires_grad_(False)


def inputs_of(name, batch):
    inputs = trtflow.load_recipe(TUNED / f"{name}.yaml").settings.inputs
    tensors = [Tensor(key, tuple(each.shape), each.dtype or "float32", each.range) for key, each in inputs.items()]
    return generate(Signature(tuple(tensors)), {"batch": batch}, seed=1)


def convert_by_hand(name, folder):
    import torch

    if (folder / "autocast.onnx").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "samples.npz", **(samples := inputs_of(name, 2)))
    example, axes = tuple(map(torch.from_numpy, samples.values())), (tuple({0: "batch"} for _ in samples),)
    options = {"input_names": list(samples), "dynamic_shapes": axes, "opset_version": 20, "verbose": False}
    torch.onnx.export(seeded_model(name), example, folder / "exported.onnx", **options)
    harness.run_python(folder, *harness.AUTOCAST, "--onnx_path", "exported.onnx")


def build_by_hand(name, folder):
    from polygraphy.backend.trt import CreateConfig, Profile, engine_bytes_from_network, network_from_onnx_path

    profile = Profile()
    for key, array in inputs_of(name, 1).items():
        profile.add(key, *((batch, *array.shape[1:]) for batch in BATCHES))
    network = network_from_onnx_path(str(folder / "autocast.onnx"), strongly_typed=True)
    (folder / "hand.plan").write_bytes(engine_bytes_from_network(network, CreateConfig(profiles=[profile])))


def time_with_events(run, runs):
    import torch

    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for event in events:
        run()
        event.record()
    torch.cuda.synchronize()
    return [events[at].elapsed_time(events[at + 1]) / 1e3 for at in range(runs)]


def pytorch_graph(model, inputs):
    """The function that replays it, and what must outlive that."""
    import torch

    tensors = [torch.from_numpy(array).cuda() for array in inputs.values()]
    tensors = [x.half().contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in tensors]
    for _ in range(3):
        model(*tensors)
    # While capturing, transformers 5.17 makes up a mask for a model that has none, which rules out flash attention.
    unmasked = mock.patch("transformers.utils.import_utils.is_cuda_stream_capturing", lambda: False)
    setting = contextlib.nullcontext() if "attention_mask" in inputs else unmasked
    with setting, torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = model(*tensors)
    return graph.replay, (tensors, outputs)


def ceilings():
    """Operations and bytes a second, from a large FP16 product and a large copy."""
    import torch

    square, block = torch.randn(8192, 8192, device="cuda").half(), torch.ones(2**30, dtype=torch.uint8, device="cuda")
    product, copy = (min(time_with_events(run, 10)) for run in (lambda: square @ square, block.clone))
    return 2 * 8192**3 / product, 2 * 2**30 / copy


def work_of(model, inputs):
    """Operations, and the bytes of the inputs, the outputs and the FP16 weights that are not looked up."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        outputs = model(*(torch.from_numpy(array).cuda() for array in inputs.values()))
    layers = [module for module in model.modules() if not isinstance(module, torch.nn.Embedding)]
    weights = sum(2 * weight.numel() for module in layers for weight in module.parameters(recurse=False))
    moved = weights + sum(array.nbytes for array in (*inputs.values(), *outputs))
    return counter.get_total_flops(), moved, [output.cpu().numpy() for output in outputs]


def build_tuned(name, folder):
    if not (folder / "fp16").exists():
        result = trtflow.apply(TUNED / f"{name}.tuned.yaml", out=folder, set={"benchmark": False})
        assert result.verdict == "passed", result.variants[0].findings


def build_both(name, folder):
    with ThreadPoolExecutor() as threads:
        tuned = threads.submit(build_tuned, name, folder / "tuned")
        convert_by_hand(name, folder)
        point_polygraphy_at("rtx")
        if not (folder / "hand.plan").exists():
            build_by_hand(name, folder)
        tuned.result()


def settled_runner(hand, plan):
    """Polygraphy's runner with the kernels that `hand` has compiled. By default it would start on slower ones."""
    from polygraphy.backend.trt import TrtRunner, engine_from_path

    engine, loaded = engine_from_path(str(plan)), plan_of(hand)
    config = engine.create_runtime_config()
    config.dynamic_shapes_kernel_specialization_strategy = loaded.trt.DynamicShapesKernelSpecializationStrategy.EAGER
    config.set_runtime_cache(kernels := config.create_runtime_cache())
    assert kernels.deserialize(loaded.kernels.serialized())
    runner = TrtRunner(engine.create_execution_context(config))
    runner.kept_alive = engine, config, kernels
    return runner


def measure(name, work, ready, turn):
    """Everything is built and compiled side by side, and then timed with nothing beside it."""
    try:
        build_both(name, work / name)
        with contextlib.ExitStack() as stack:
            return compare(name, work / name, stack, ready, turn)
    except BaseException:
        traceback.print_exc()
        # The others must not wait for it.
        ready.abort()
        raise


def compare(name, folder, stack, ready, turn):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    model, batches, rows = seeded_model(name).cuda(), {batch: inputs_of(name, batch) for batch in BATCHES}, []
    ours = stack.enter_context(trtflow.Engine.load(folder / "tuned" / "fp16"))
    hand = stack.enter_context(trtflow.Engine(folder / "hand.plan"))
    for inputs in batches.values():
        ours.warm_up(inputs), ours.time_on_gpu(inputs, 1), hand.warm_up(inputs)
    runner = stack.enter_context(settled_runner(hand, folder / "hand.plan"))
    for batch, inputs in batches.items():
        operations, moved, expected = work_of(model, inputs)
        errors = [
            harness.worst_error(dict(enumerate(run(inputs).values())), dict(enumerate(expected)))
            for run in (ours.run, runner.infer)
        ]
        rows.append({"model": name, "batch": batch, "errors": errors, "operations": operations, "bytes": moved})
    model, torch.backends.cudnn.benchmark = model.half().to(memory_format=torch.channels_last), True
    print(f"{name} is ready", file=sys.stderr, flush=True)
    with contextlib.suppress(threading.BrokenBarrierError):
        ready.wait()
    with turn:
        rate, bandwidth = ceilings()
        for found, inputs in zip(rows, batches.values(), strict=True):
            replay, _kept = pytorch_graph(model, inputs)
            on_gpu = [partial(engine.time_on_gpu, inputs) for engine in (ours, hand)]
            found["gpu"] = race([*on_gpu, partial(time_with_events, replay)], SECONDS)
            calls = [partial(time_on_host, partial(run, inputs)) for run in (ours.run, runner.infer)]
            found["latency"] = race(calls, SECONDS)
            found["floor"] = max(found["operations"] / rate, found["bytes"] / bandwidth) * 1e3
            # A run that is cut short still leaves these.
            print(json.dumps(found), file=sys.stderr, flush=True)
    return rows


def show(rows):
    heading(
        *("model", "batch", "GPU: tuned", "by hand", "gain", "PyTorch", "floor"),
        *("NumPy to NumPy: tuned", "by hand", "gain", "errors"),
    )
    for found in rows:
        (gpu, hand, pytorch), (latency, runner) = found["gpu"], found["latency"]
        on_gpu = f"{gpu:.3f}", f"{hand:.3f}", f"{hand / gpu:.2f}x", f"{pytorch:.3f}", f"{found['floor']:.3f}"
        errors = " / ".join(f"{error:.1e}" + " FAILS" * (not error <= GATE) for error in found["errors"])
        on_host = f"{latency:.3f}", f"{runner:.3f}", f"{runner / latency:.2f}x"
        row(found["model"], found["batch"], *on_gpu, *on_host, errors)
    for title, group in (("the first four", MODELS), ("the others", {found["model"] for found in rows} - {*MODELS})):
        for figure, batches in (("gpu", BATCHES), ("latency", BATCHES), ("latency", (1,))):
            chosen = [found for found in rows if found["model"] in group and found["batch"] in batches]
            if gains := [found[figure][1] / found[figure][0] for found in chosen]:
                mean = statistics.geometric_mean(gains)
                print(f"{title}, {figure} at batch {batches}: geometric mean {mean:.2f}x, least {min(gains):.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS, metavar="MODEL")
    parser.add_argument("--prepare", action="store_true")
    given, context = parser.parse_args(), multiprocessing.get_context("spawn")
    work, names = given.work.absolute(), given.models
    with context.Manager() as manager, ProcessPoolExecutor(len(names), context) as pool:
        if given.prepare:
            return list(pool.map(convert_by_hand, names, [work / name for name in names]))
        ready, turn = manager.Barrier(len(names)), manager.Lock()
        runs = [pool.submit(measure, name, work, ready, turn) for name in names]
        rows = [found for run in runs if not run.exception() for found in run.result()]
    (work / "engines.json").write_text(json.dumps(rows))
    show(rows)
    return [run.result() for run in runs]


if __name__ == "__main__":
    main()
