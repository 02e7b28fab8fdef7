"""`trtflow.Engine` on a real GPU."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtflow
from tests import graphs
from tests.project import Project

pytestmark = pytest.mark.gpu

WEIGHTS = graphs.normal(32, 32)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("engine"), gpu=True)
    graphs.save(
        project / "model.onnx",
        """pair (float[batch, 32] a, float[batch, 32] b) => (float[batch, 32] product, float[batch, 32] difference) {
            product = MatMul(a, weights)
            difference = Sub(a, b)
        }""",
        weights=WEIGHTS,
    )
    project.recipe("""
        model: {path: model.onnx}
        build:
          profiles: [{batch: {min: 1, opt: 8, max: 32}}, {batch: 1}, {batch: {min: 4, opt: 4, max: 6}}]
        benchmark: false
    """)
    project.apply().expect(0)
    return project.out / "fp32"


@pytest.fixture
def engine(bundle):
    with trtflow.Engine.load(bundle, max_graphs=2) as loaded:
        yield loaded


def batch(size, seed=0):
    return {"b": graphs.normal(size, 32, seed=seed + 1000), "a": graphs.normal(size, 32, seed=seed)}


def assert_right(inputs, outputs):
    np.testing.assert_allclose(outputs["product"], inputs["a"] @ WEIGHTS, atol=1e-4)
    np.testing.assert_array_equal(outputs["difference"], inputs["a"] - inputs["b"])


def test_results_are_right_by_name_and_stay_so_as_shapes_come_and_go(engine):
    sizes = np.random.default_rng(0).choice([1, 2, 5, 8, 32], 80)
    calls = [(inputs := batch(size, seed), engine.run(inputs)) for seed, size in enumerate(sizes)]
    for inputs, outputs in calls:
        assert_right(inputs, outputs)


def test_hot_shapes_get_cuda_graphs_up_to_the_limit(engine):
    assert [engine.warm_up(batch(size)) for size in (1, 8, 9, 1)] == [True, True, False, True]


def test_a_shape_that_keeps_coming_takes_the_graph_of_one_that_has_stopped(engine):
    assert [engine.warm_up(batch(size)) for size in (1, 8, 9)] == [True, True, False]
    for seed in range(600):
        for size in (1, 9):
            assert_right(inputs := batch(size, seed), engine.run(inputs))
    assert [engine.warm_up(batch(size)) for size in (1, 8, 9)] == [True, False, True]
    assert_right(batch(8), engine.run(batch(8)))


def test_shapes_that_take_turns_reuse_the_contexts(engine):
    def contexts_during(sizes):
        seen = set()
        for size in sizes:
            for seed in range(300):
                assert_right(inputs := batch(size, seed), engine.run(inputs))
            assert engine.warm_up(batch(size))
            seen.update(engine._lanes[0].slots)
        return seen

    first = contexts_during([8, 9, 10])
    assert contexts_during([11, 8, 32, 9, 2]) <= first


def test_kernels_are_saved_with_the_first_graphs_and_on_closing(engine, monkeypatch):
    if not (kernels := engine._plan.kernels):
        pytest.skip("only TensorRT-RTX compiles kernels at run time")
    saves, keep = [], kernels.keep
    monkeypatch.setattr(kernels, "keep", lambda: saves.append(keep()))
    for size in [8, 9, 10] * 10:
        for _ in range(300):
            engine.run(batch(size))
        assert engine.warm_up(batch(size))
    assert len(saves) == 2
    engine.close()
    assert len(saves) == 3


@pytest.mark.parametrize(("size", "profile"), [(1, 1), (2, 0), (5, 2), (32, 0)])
def test_the_tightest_profile_is_taken(engine, size, profile):
    plan = engine._plan
    assert plan.tightest_profile(plan.extents(batch(size)), None) == profile


def test_arrays_need_not_be_contiguous(engine):
    inputs = {name: np.asfortranarray(array)[::-2] for name, array in batch(8).items()}
    assert_right(inputs, engine(**inputs))


def test_threads_share_an_engine(engine):
    def call(seed):
        inputs = batch(1 + seed % 3, seed)
        return inputs, engine.run(inputs)

    with ThreadPoolExecutor(4) as threads:
        for inputs, outputs in threads.map(call, range(200)):
            assert_right(inputs, outputs)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"aa": np.zeros(1)}, "no input `aa`; did you mean `a`"),
        ({"a": np.zeros((2, 32))}, "must be float32, not float64"),
        ({"a": [1.0]}, "must be a NumPy array or support DLPack"),
        (batch(33), r"no profile takes a \[33, 32\].*\n.*a \[1..32, 32\]"),
        ({"a": np.zeros((3, 32), np.float32)}, "do not go together"),
    ],
)
def test_wrong_inputs_are_named_and_do_no_harm(engine, change, message):
    with pytest.raises(trtflow.InputError, match=message):
        engine.run(batch(2) | change)
    assert_right(batch(2), engine.run(batch(2)))


def test_a_closed_engine_says_so(engine):
    engine.close()
    with pytest.raises(trtflow.EngineError, match="closed"):
        engine.run(batch(1))


def test_it_agrees_with_polygraphy_and_needs_no_framework(bundle):
    program = """if True:
        import sys, numpy as np, trtflow
        from trtflow.engine.backends import point_polygraphy_at
        inputs = {name: np.random.rand(8, 32).astype("float32") for name in "ab"}
        engine = trtflow.Engine.load(sys.argv[1])
        ours = [engine.run(inputs) for _ in range(5)]
        assert not {"torch", "onnx", "polygraphy", "pydantic"} & set(sys.modules)
        point_polygraphy_at(sys.argv[2])
        from polygraphy.backend.trt import TrtRunner, engine_from_path
        with TrtRunner(engine_from_path(sys.argv[1] + "/model.plan")) as runner:
            theirs = runner.infer(inputs)
            for outputs in ours:
                for name in theirs:
                    np.testing.assert_allclose(outputs[name], theirs[name], atol=1e-5)
    """
    backend = json.loads((bundle / "manifest.json").read_text())["backend"]
    done = subprocess.run([sys.executable, "-c", program, bundle, backend], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
