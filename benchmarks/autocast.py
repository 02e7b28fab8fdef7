"""trtflow's FP16 conversion beside ModelOpt AutoCast, on the same FP32 graph and samples.

    python benchmarks/autocast.py WORK [MODEL ...]         error, share in FP16, time and memory; real weights
    python benchmarks/autocast.py WORK --gpu [MODEL ...]   the engines' GPU time; seeded weights

It needs nvidia-modelopt, which runs with its defaults but for --keep_io_types.
"""

import json
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np
from harness import row

import trtflow
from trtflow.graph import files
from trtflow.graph.session import Session
from trtflow.graph.shapes import infer_shapes
from trtflow.precision.achieved import achieved_precision
from trtflow.precision.ranges import measure_ranges


def convert(folder):
    """Leaves trtflow.onnx and autocast.onnx, and returns what each cost. Both start from a clean graph."""
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        harness.apply(folder, "--until", "cleanup", TRTFLOW_CACHE=cache)
        ours = harness.apply(folder, "--until", "precision", TRTFLOW_CACHE=cache)
        max(Path(cache).glob("*/blobs/*.onnx"), key=lambda file: file.stat().st_size).rename(folder / "trtflow.onnx")
    theirs = harness.run_python(folder, *harness.AUTOCAST, "--onnx_path", "model.onnx")
    return {"trtflow": ours, "autocast": theirs}


def on_the_cpu(work, names):
    row("model", "tool", "error", "multiply-adds in FP16", "seconds", "peak GB")
    for name in names:
        harness.prepare(harness.RECIPES / f"{name}.yaml", folder := work / name)
        costs, inputs = convert(folder), dict(np.load(folder / "samples.npz"))
        expected = Session(folder / "model.onnx").run(inputs)
        with tempfile.TemporaryDirectory() as scratch:
            measured = measure_ranges(folder / "model.onnx", [inputs], lambda model: harness.saved(model, scratch))
        for tool, cost in costs.items():
            infer_shapes(model := files.load(folder / f"{tool}.onnx"))
            share = achieved_precision(model, measured["multiply_adds"])["multiply_adds"].get("float16", 0)
            error = harness.worst_error(harness.simulated(model, inputs), expected)
            row(name, tool, f"{error:.1e}", f"{share:.0%}", f"{cost.seconds:.1f}", f"{cost.resident_gb:.2f}")


def build_both(folder):
    """Through one builder with one set of options: a graph that is already FP16 stays as it is under `tf32`."""
    if (folder / "autocast.plan").exists():
        return
    recipe = folder.with_suffix(".yaml")
    seeded = {
        "hub": None,
        "class": None,
        "factory": f"{Path(__file__).parent}/models/seeded.py:{folder.name.replace('-', '_')}",
    }
    real = trtflow.load_recipe(harness.RECIPES / f"{folder.name}.yaml")
    tokens = {"input_ids": {"range": [0, 30000]}} if "input_ids" in real.settings.inputs else {}
    recipe.write_text(json.dumps({"extends": str(real.path), "model": seeded, "data": None, "inputs": tokens}))
    harness.prepare(recipe, folder)
    convert(folder)
    for tool in ("trtflow", "autocast"):
        options = ("--set", f"model.path={tool}.onnx", "--set", "build.precision=tf32", "--until", "build")
        harness.apply(folder, *options, TRTFLOW_CACHE=str(folder / tool))
        shutil.move(next((folder / tool).glob("*/blobs/*.plan")), folder / f"{tool}.plan")


def time_both(folder, rounds):
    samples, rows = dict(np.load(folder / "samples.npz")), []
    with trtflow.Engine(folder / "trtflow.plan") as ours, trtflow.Engine(folder / "autocast.plan") as theirs:
        for batch in (1, len(next(iter(samples.values())))):
            inputs = {key: array[:batch] for key, array in samples.items()}
            timings = [[np.median(engine.time_on_gpu(inputs, 40)) for engine in (ours, theirs)] for _ in range(rounds)]
            rows.append([folder.name, batch, *(f"{seconds * 1e3:.3f}" for seconds in np.median(timings, axis=0))])
    return rows


def on_the_gpu(work, names):
    work.mkdir(parents=True, exist_ok=True)
    folders = [work / name for name in names]
    with ProcessPoolExecutor(len(names)) as pool:
        list(pool.map(build_both, folders))
        # Compiles the kernels side by side, and leaves them in the cache.
        list(pool.map(time_both, folders, [1] * len(folders)))
    row("model", "batch", "trtflow, ms", "AutoCast, ms")
    for folder in folders:
        for cells in time_both(folder, 7):
            row(*cells)


if __name__ == "__main__":
    work, *names = (argument for argument in sys.argv[1:] if argument != "--gpu")
    (on_the_gpu if "--gpu" in sys.argv else on_the_cpu)(Path(work).absolute(), names or harness.MODELS)
