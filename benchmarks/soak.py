"""Whether a million calls of `trtflow.Engine` leak memory, objects, files or threads. It needs a GPU.

python benchmarks/soak.py WORK
"""

import gc
import itertools
import json
import os
import sys
import time
from pathlib import Path

import harness
import numpy as np
import onnx
from harness import heading, row

import trtflow
from trtflow.engine.monitor import Monitor

WIDTH, LARGE_BATCH = 256, 4096
BATCHES = range(1, 21)
"""More than have a CUDA graph at once, so that graphs are dropped and captured again."""
RUNS, MAPPED, LARGE_RUNS = 8990, 1000, 10
ROUNDS = 100


def build(work):
    work.mkdir(parents=True, exist_ok=True)
    graph = f"double (float[batch, {WIDTH}] x) => (float[batch, {WIDTH}] y) {{ y = Add(x, x) }}"
    onnx.save(onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>' + graph), work / "model.onnx")
    recipe = {"model": {"path": "model.onnx"}, "build": {"profiles": {"batch": [1, 8, LARGE_BATCH]}}}
    (work / "recipe.yaml").write_text(json.dumps(recipe | {"benchmark": False}))
    harness.apply(work, "--out", "out")
    return work / "out" / "fp32"


def one_round(engine, small, large):
    calls = (
        (small, map(engine.run, itertools.repeat({"x": small}, RUNS))),
        (small, engine.map(itertools.repeat({"x": small}, MAPPED))),
        (large, map(engine.run, itertools.repeat({"x": large}, LARGE_RUNS))),
    )
    for array, results in calls:
        expected = array + array
        assert all(np.array_equal(outputs["y"], expected) for outputs in results)


def usage(engine, monitor):
    gc.collect()
    on_gpu = monitor.bytes_by_process().get(os.getpid())
    sizes = harness.memory_of(os.getpid())[1], engine.footprint()["pinned"], on_gpu
    counts = len(gc.get_objects()), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
    return *("unknown" if size is None else f"{size / 2**20:.1f}" for size in sizes), *counts


def main(work):
    large = np.random.default_rng(0).standard_normal((LARGE_BATCH, WIDTH), np.float32)
    with trtflow.Engine.load(build(work)) as engine:
        monitor, start = Monitor(), time.perf_counter()
        heading("calls", "seconds", "resident MiB", "pinned MiB", "GPU MiB", "objects", "open files", "threads")
        for done, batch in zip(range(1, ROUNDS + 1), itertools.cycle(BATCHES)):
            one_round(engine, large[:batch], large)
            if done % len(BATCHES) == 0:
                calls = done * (RUNS + MAPPED + LARGE_RUNS)
                row(f"{calls:,}", round(time.perf_counter() - start), *usage(engine, monitor))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
