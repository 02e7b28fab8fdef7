"""Reduced precisions through the command line: ranges, repair, quantization, and where a failure starts."""

import json
from importlib.metadata import version

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests import graphs
from trtflow import MachineError, load_recipe
from trtflow.stages.build import builder_settings

RECIPE = "{model: {path: model.onnx}, data: samples.npz, build: {precision: fp16, profiles: {batch: [1, 4, 8]}}}"


def prepare(project, model, **arrays):
    onnx.save(model, project / "model.onnx")
    np.savez(project / "samples.npz", **arrays)
    project.recipe(RECIPE)


def kept(variant):
    return {node["node"]: node["reason"] for node in variant["precision"]["kept"]}


def test_a_small_fault_in_the_fp32_graph_does_not_hide_behind_a_wide_gate(project):
    text = "g (float[batch, 32] x) => (float[batch, 32] y) { [mix] a = MatMul(x, w) y = Relu(a) }"
    prepare(project, graphs.parse(text, w=graphs.normal(32, 32)), x=graphs.normal(12, 32))
    project.write("fix.py", "def edit(graph): graph.tensors()['w'].values = graph.tensors()['w'].values * 1.004")
    run = project.check("--set", "cleanup.edit=fix.py:edit")
    run.expect(1, "cleanup is the first stage", "MatMul `mix`", "If this difference is meant")
    project.check("--set", "cleanup.edit=fix.py:edit", "--set", "validate.max_error=0.01").expect(0)


def test_operators_that_tensorrt_lacks_in_a_type_stay_in_fp32(project):
    text = """g (float[batch, 4, 8, 8] x) => (float[batch, 1, 64, 4] y) {
        a = Conv(x, w) [up] b = ConvTranspose(a, w) [mish] c = Mish(b) [swish] d = HardSwish(c) [celu] e = Celu(d)
        f = Conv(e, w) h = Reshape(f, steps) [gru] y = GRU<hidden_size=4>(h, g, g) }"""
    weights = {"w": graphs.normal(4, 4, 1, 1) / 2, "g": graphs.normal(1, 12, 4) / 2, "steps": [0, 64, 4]}
    prepare(project, graphs.parse(text, 22, **weights), x=graphs.normal(12, 4, 8, 8))
    fp16, bf16 = project.publish("--set", "build.precision=[fp16, bf16]").expect(0).result["variants"]
    assert [name for name, why in kept(fp16).items() if "does not build" in why] == ["celu"]
    assert [name for name, why in kept(bf16).items() if "does not build" in why] == [
        "up",
        "mish",
        "swish",
        "celu",
        "gru",
    ]


def test_a_scan_builds_in_fp16(project):
    text = """g (float[batch, 5, 8] x) => (float[batch, 8] y) { p = MatMul(x, w) start = ReduceMean<keepdims=0>(p, one)
        y = Scan<num_scan_inputs=1, scan_input_axes=[1],
            body = b (float[batch, 8] s, float[batch, 8] t) => (float[batch, 8] n) {
            [step] m = MatMul(s, w) a = Add(m, t) n = Tanh(a) }>(start, p) }"""
    prepare(project, graphs.parse(text, w=graphs.normal(8, 8) / 4, one=[1]), x=graphs.normal(12, 5, 8))
    assert "Scan" in kept(project.publish().expect(0).variant)["step"]


def test_an_overflow_is_kept_in_fp32_or_else_found_and_reproduced(project):
    prepare(project, graphs.overflowing(gain=1e5), x=graphs.normal(12, 64))
    run = project.publish().expect(0, "67% float16, 33% float32")
    assert {node["node"]: node["module"] for node in run.variant["precision"]["kept"]}["down/product"] == "down"
    assert "FP16 ends at 65504" in (project.out / "report.html").read_text()

    run = project.publish("--set", "build.never_keep=down")
    run.expect(1, "precision is the first stage", "MatMul `down/product` (in down)", "NaN or infinite")
    found = run.variant["divergence"]
    assert found["reference"]["max"] > 65504
    folder = project.out / found["folder"]
    small = onnx.load(folder / "model.onnx")
    assert [node.op_type for node in small.graph.node] == ["MatMul"]
    with (
        np.load(folder / "inputs.npz") as inputs,
        np.load(folder / "expected.npz") as expected,
        np.errstate(all="ignore"),
    ):
        assert not np.isfinite(ReferenceEvaluator(small).run(None, dict(inputs))[0]).all()
        assert np.isfinite(expected["large"]).all()

    project.publish().expect(0)
    assert not folder.exists()


def test_an_overflow_on_a_late_sample_widens_the_ranges_without_a_search(project):
    x = graphs.normal(48, 64)
    x[45] *= 1000
    prepare(project, graphs.overflowing(gain=100), x=x)
    run = project.check().expect(0)
    assert "FP16 ends at 65504" in kept(run.variant)["down/product"]
    assert not [stage for stage in run.result["stages"] if "trial" in (stage["subject"] or "")]


def test_the_search_keeps_the_few_nodes_that_lose_the_digits(project):
    prepare(project, graphs.cancelling(), x=graphs.normal(12, 32))
    project.check("--set", "build.repair=false").expect(1, "The first node that diverges is Sub `back`")
    run = project.publish().expect(0)
    assert kept(run.variant) == dict.fromkeys(["away", "back"], "the gate fails without it")
    assert not project.publish().expect(0).stages("ran")

    project.check("--set", "validate.max_error=2e-6").expect(0, "MOSTLY NOT FP16")


def test_integers_that_take_back_the_graph_are_named(project):
    graph = """g (float[batch, 2] x) => (int64[batch] best) {
        far = Add(x, offset)
        best = ArgMax<axis = 1, keepdims = 0>(far)
    }"""
    prepare(project, graphs.parse(graph, offset=np.float32(1000)), x=graphs.normal(12, 2) / 100)
    project.check().expect(0, "`best` holds integers", "`argmax`")


def test_recurrent_layers_with_sequence_lengths_build(project):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}
    nodes = "".join(f"[{kind}] y{kind} = {kind}<hidden_size = 4>(x, w{kind}, w{kind}, , lengths)\n" for kind in gates)
    outputs = ", ".join(f"float[5, 1, 2, 4] y{kind}" for kind in gates)
    weights = {f"w{kind}": graphs.normal(1, 4 * count, 4) for kind, count in gates.items()}
    graphs.save(project / "model.onnx", f"g (float[5, 2, 4] x, int32[2] lengths) => ({outputs}) {{{nodes}}}", **weights)
    project.recipe("{model: {path: model.onnx}, inputs: {lengths: {range: [1, 5]}}, build: {precision: fp16}}")
    assert list(kept(project.publish().expect(0).variant)) == list(gates)


def test_every_precision_builds_and_quantized_ones_are_gated_on_other_samples(project):
    prepare(project, graphs.overflowing(gain=1), x=graphs.normal(40, 64))
    run = project.publish(
        "--set", "build.precision=[bf16, int8, fp8, int8-weights, int4-weights]", "--set", "validate.max_error=0.3"
    )
    run.expect(0, "20 samples from `data`, held out from calibration")

    mostly = [next(iter(variant["precision"]["multiply_adds"])) for variant in run.result["variants"]]
    assert mostly == ["bfloat16", "int8", "float8_e4m3fn", "int8 weights", "int4 weights"]
    assert all(row["data_sample"] % 2 for row in run.result["variants"][1]["accuracy"][0]["rows"])
    assert json.loads((project.out / "int8/manifest.json").read_text())["precision"]["multiply_adds"] == {"int8": 1}
    project.publish("--set", "build.precision=int8", "--set", "data=").expect(2, "never calibrated on generated")


def test_a_sensitive_layer_falls_back_to_fp16(project):
    model, x = graphs.overflowing(gain=1), graphs.normal(40, 64)
    # One channel so large that the others round to nothing, and which the first layer then ignores.
    up = onnx.numpy_helper.to_array(model.graph.initializer[0]).copy()
    up[0], x[:, 0] = 0, 300
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(up, "up"))
    model.graph.node[3].input[0] = "active"
    prepare(project, model, x=x)
    run = project.check("--set", "build.precision=int8").expect(0)
    assert [node for node, reason in kept(run.variant).items() if "gate" in reason] == ["up/product"]


@pytest.mark.skipif(version("tensorrt_rtx") >= "1.7", reason="this TensorRT-RTX has int8 convolutions")
def test_a_precision_that_this_tensorrt_cannot_build_says_so(project):
    text = "g (float[batch, 16, 8, 8] x) => (float[batch, 16, 6, 6] y) { y = Conv(x, w) }"
    prepare(project, graphs.parse(text, w=graphs.normal(16, 16, 3, 3)), x=graphs.normal(4, 16, 8, 8))
    project.publish("--set", "build.precision=int8").expect(3, "no int8 kernel", "keep_in_fp16")


def test_a_gpu_that_is_too_old_for_a_precision_is_named(project):
    prepare(project, graphs.classifier())
    machine = {"gpu": {"name": "A10", "compute_capability": "8.6", "memory": 1}, "backends": {"rtx": "1.6"}}
    with pytest.raises(MachineError, match=r"fp8 needs .* 8\.9 .* the A10 has 8\.6"):
        builder_settings(load_recipe(project / "recipe.yaml"), "fp8", machine)


def test_a_file_in_fp16_stays_so_and_gets_that_tolerance(project):
    text = "g (float16[batch, 32] x) => (float16[batch, 32] y) { p = MatMul(x, w) y = Tanh(p) }"
    prepare(project, graphs.parse(text, w=graphs.normal(32, 32).astype("e") / 4), x=graphs.normal(8, 32))
    run = project.check("--set", "build.precision=[fp32, int8]").expect(0, "MOSTLY NOT FP32", "MOSTLY NOT INT8")
    assert run.variant["max_error"] == 0.01


@pytest.fixture
def classifier(project):
    model, x = graphs.classifier(), graphs.normal(200, 32)
    (logits,) = ReferenceEvaluator(model).run(None, {"x": x})
    prepare(project, model, x=x, truth=logits.argmax(1))
    return project


def test_a_task_metric_gates_on_labels_and_the_search_meets_it(classifier):
    gates = (
        "--set",
        "validate={max_error: 1, task: {labels: truth, max_drop: 0.01}}",
        "--set",
        "build.precision=int4-weights",
    )
    run = classifier.check(*gates, "--set", "build.repair=false").expect(
        1, "accuracy falls from 1 to 0.", "on 200 samples"
    )
    assert not run.variant["accuracy"][-1]["task"]["passed"]
    assert not classifier.check(*gates, "--set", "validate.task.max_drop=0.5").expect(0).stages("ran")
    assert classifier.check(*gates).expect(0).variant["accuracy"][0]["task"]["found"] >= 0.99


def test_a_users_metric_runs_and_is_part_of_the_key(classifier):
    gate = (
        "--set",
        "validate.outputs.logits={metric: 'metric.py:apart', max_error: 0.1}",
        "--set",
        "build.precision=fp32",
    )
    classifier.write("metric.py", "def apart(found, reference): return abs(found - reference).max()")
    classifier.check(*gate).expect(0)
    classifier.write("metric.py", "def apart(found, reference): return 7")
    classifier.check(*gate).expect(1, "is off by 7 (metric.py:apart)")
    classifier.check("--set", "validate.outputs.logit=cosine").expect(2, "did you mean `logits`")
