"""How arrays reach `trtflow.Engine` and come back: large, pinned, on the GPU, pipelined and from threads."""

import gc
import multiprocessing
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtflow
from tests import graphs
from tests.project import Project

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("transfers")]

WIDTH = 50_001
"""Rows of 200 kB, most of which start at an address that TensorRT cannot take."""


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("transfers"), gpu=True)
    graphs.save(
        project / "model.onnx",
        f"""wide (float[batch, {WIDTH}] x, float[batch, 1] shift) => (float[batch, {WIDTH}] y, float[batch, 1] top) {{
            y = Add(x, shift)
            top = ReduceMax<keepdims = 1>(x, last)
        }}""",
        last=np.array([1]),
    )
    project.recipe("{model: {path: model.onnx}, build: {profiles: {batch: [1, 8, 64]}}, benchmark: false}")
    project.apply().expect(0)
    return project.out / "fp32"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTFLOW_CACHE", str(tmp_path))


@pytest.fixture
def engine(bundle):
    with trtflow.Engine.load(bundle) as loaded:
        yield loaded


def batch(size, seed=0):
    return {"x": graphs.normal(size, WIDTH, seed=seed), "shift": graphs.normal(size, 1, seed=seed + 1000)}


def assert_right(inputs, outputs):
    assert list(outputs) == ["y", "top"]
    assert np.array_equal(outputs["y"], inputs["x"] + inputs["shift"])
    assert np.array_equal(outputs["top"], inputs["x"].max(1, keepdims=True))


@pytest.mark.parametrize("wait", ["auto", "spin", "block"])
def test_large_results_outlast_later_calls_and_the_engine(engine, wait):
    engine.wait = wait
    calls = [(inputs := batch(size, seed), engine.run(inputs)) for seed, size in enumerate([64, 1, 37, 64] * 4)]
    engine.close()
    gc.collect()
    for inputs, outputs in calls:
        assert_right(inputs, outputs)


def test_a_slice_of_a_result_holds_its_memory(engine):
    first = batch(8)
    kept = engine.run(first)["y"][3:, ::2].T
    for seed in range(1, 9):
        engine.run(batch(8, seed))
    assert np.array_equal(kept, (first["x"] + first["shift"])[3:, ::2].T)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_can_read_a_result(engine):
    inputs = batch(8)
    child = multiprocessing.get_context("fork").Process(target=assert_right, args=(inputs, engine.run(inputs)))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert_right(batch(8, 1), engine.run(batch(8, 1)))


@pytest.mark.parametrize("size", [4, 64])
def test_large_inputs_need_not_be_contiguous(engine, size):
    inputs = {name: np.asfortranarray(array)[::-2] for name, array in batch(size).items()}
    assert_right(inputs, engine.run(inputs))


def test_halves_are_right_beside_whole_batches_and_other_threads(bundle):
    def check(seed):
        assert_right(inputs := batch((4, 16, 64, 37)[seed % 4], seed), engine.run(inputs))

    with trtflow.Engine.load(bundle, split=[4, 16, 64], streams=2) as engine, ThreadPoolExecutor(3) as threads:
        list(threads.map(check, range(60)))


def test_a_batch_that_no_profile_takes_pins_no_memory(engine):
    with pytest.raises(trtflow.InputError, match="no profile takes"):
        engine.run(batch(65))
    assert engine.footprint()["pinned"] == 0


@pytest.mark.parametrize("size", [2, 8, 64])
@pytest.mark.parametrize("pinned", [False, True])
def test_map_keeps_the_order_though_the_caller_refills_one_buffer(engine, pinned, size):
    batches = [batch(size, seed) for seed in range(9)]
    buffers = engine.pinned_inputs(batches[0]) if pinned else batch(size)

    def refilled():
        for inputs in batches:
            for name, buffer in buffers.items():
                buffer[::-1] = inputs[name][::-1]
            yield buffers

    for inputs, outputs in zip(batches, engine.map(refilled()), strict=True):
        assert_right(batch(1), engine.run(batch(1)))
        assert_right(inputs, outputs)


def test_map_gives_the_results_before_a_bad_batch(engine):
    results = engine.map([batch(2), batch(65), batch(3)])
    assert_right(batch(2), next(results))
    with pytest.raises(trtflow.InputError, match="no profile takes"):
        next(results)


def test_threads_run_on_several_streams(bundle):
    def check(seed):
        assert_right(inputs := batch((1, 16, 17)[seed % 3], seed), engine.run(inputs))

    with trtflow.Engine.load(bundle, streams=3, keep_warm=0.001) as engine, ThreadPoolExecutor(5) as threads:
        list(threads.map(check, range(90)))


def test_device_arrays_are_read_in_place_after_the_work_that_fills_them(engine):
    import torch

    on_gpu = {name: torch.zeros(array.shape, device="cuda") for name, array in batch(8).items()}
    out = {"y": torch.empty(8, WIDTH, device="cuda")}
    torch.cuda.synchronize()
    for seed in range(5):
        inputs = batch(8, seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            fresh = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
            torch.cuda._sleep(50_000_000)
            for name, tensor in on_gpu.items():
                tensor.copy_(fresh[name])
            outputs = engine.run(on_gpu, out=out)
        assert outputs["y"] is out["y"]
        assert_right(inputs, outputs | {"y": out["y"].cpu().numpy()})
    assert engine.footprint()["io"] < WIDTH


def test_device_arrays_mix_with_others_and_may_start_anywhere(engine):
    import torch

    inputs = batch(9)
    x, shift = torch.from_numpy(inputs["x"]).cuda(), torch.from_numpy(inputs["shift"])
    assert_right({name: array[1:] for name, array in inputs.items()}, engine(x=x[1:], shift=shift[1:]))
    for wrong, out, message in [
        (x[::2], {}, "must be contiguous"),
        (x.half(), {}, "must be float32, not float16"),
        (x, {"y": x[:8].clone()}, r"`y` must have shape \[9, 50001\]"),
        (x, {"y": inputs["x"]}, "must be on the GPU"),
        (x, {"z": x}, "no output `z`"),
        (x, {"y": x}, "shares memory with `x`"),
    ]:
        with pytest.raises(trtflow.InputError, match=message):
            engine.run({"x": wrong, "shift": shift[: len(wrong)]}, out=out)


def test_an_engine_that_is_kept_warm_stays_right_and_can_be_collected(bundle):
    engine = trtflow.Engine.load(bundle, keep_warm=0.001)
    for seed in range(5):
        assert_right(batch(2, seed), engine.run(batch(2, seed)))
        time.sleep(0.01)
    close = engine._close
    del engine
    while close.alive and gc.collect() >= 0 and (seed := seed + 1) < 100:
        time.sleep(0.01)
    assert not close.alive


def test_compiled_kernels_are_kept_and_a_damaged_file_is_made_again(bundle, tmp_path):
    def run():
        with trtflow.Engine.load(bundle) as engine:
            assert_right(batch(5), engine.run(batch(5)))
            if not engine._plan.is_rtx:
                pytest.skip("only TensorRT-RTX compiles kernels at run time")

    run()
    (file,) = tmp_path.glob("*/kernels/*")
    size = file.stat().st_size
    os.truncate(file, size // 2)
    run()
    assert file.stat().st_size == size


def test_many_calls_leak_nothing(engine):
    def usage():
        for _ in range(10_000):
            engine.run(inputs)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, engine.footprint(), len(gc.get_objects())

    inputs = batch(1)
    (peak, footprint, objects), later = usage(), usage()
    assert later[0] - peak < 1024
    assert later[1] == footprint
    assert later[2] - objects < 100
