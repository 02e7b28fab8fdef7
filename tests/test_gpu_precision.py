"""Reduced precisions on a real GPU."""

import numpy as np
import pytest

from tests import graphs
from tests.test_reduced_precision import kept, prepare

pytestmark = pytest.mark.gpu

ENGINE_ONLY = ("--until", "validate")
"""Without the check on the CPU, which would catch these faults first."""


def test_a_model_that_overflows_passes_in_fp16(project):
    prepare(project, graphs.overflowing(gain=1e5), x=graphs.normal(12, 64))
    run = project.apply("--set", "benchmark=false").expect(0)
    assert run.result["verdict"] == "passed"
    assert "down/product" in kept(run.variant)


def test_the_node_at_which_an_engine_diverges_is_found(project):
    prepare(project, graphs.overflowing(gain=1e5), x=graphs.normal(12, 64))
    run = project.apply(*ENGINE_ONLY, "--set", "build.never_keep=down", "--set", "build.repair=false")
    run.expect(1, "build is the first stage", "MatMul `down/product`")
    assert (run.variant["divergence"]["nodes"], run.variant["divergence"]["found"]["not_finite"] > 0) == (1, True)


def test_the_search_runs_on_the_real_engine(project):
    # The product in between stops TensorRT from fusing the offset away.
    text = """g (float[batch, 32] x) => (float[batch, 32] y) {
        [bend] a = Tanh(x) [away] b = Add(a, offset) [mix] c = MatMul(b, shuffle) [back] y = Sub(c, offset)
    }"""
    model = graphs.parse(text, offset=np.float32(1000), shuffle=np.eye(32, dtype="f")[::-1])
    prepare(project, model, x=graphs.normal(12, 32))
    run = project.apply(*ENGINE_ONLY).expect(0)
    assert run.result["verdict"] == "passed"
    assert [stage for stage in run.result["stages"] if (stage["stage"], stage["subject"]) == ("validate", "trial 2")]
    assert kept(run.variant)


@pytest.mark.parametrize("precision", ["bf16", "int8", "fp8", "int8-weights", "int4-weights"])
def test_each_precision_passes(project, precision):
    # Large enough for int8's unscaled sums to pass 65504.
    text = "g (float[batch, 512] x) => (float[batch, 128] y) { a = Gemm(x, w, bias) b = Relu(a) y = MatMul(b, v) }"
    weights = {"w": graphs.normal(512, 256) / 20 + 0.03, "bias": graphs.normal(256), "v": graphs.normal(256, 128) / 16}
    prepare(project, graphs.parse(text, **weights), x=1 + graphs.normal(40, 512, seed=1))
    options = ("--set", "benchmark.duration=20ms", "--set", "build.repair=false")
    # Each INT4 layer costs about 0.1, so by default the search would take these two back to FP16.
    options += ("--set", "validate.max_error=0.2") * (precision == "int4-weights")
    run = project.apply("--set", f"build.precision={precision}", *options).expect(0)
    assert run.result["verdict"] == "passed"
    assert "MOSTLY NOT" not in run.stderr
    assert bool(run.variant["benchmark"].get("in_fp16")) == (precision != "bf16")
