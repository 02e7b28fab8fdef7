"""ONNX files as people have them: with sidecars, in a hub's cache, old, or broken."""

import os

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests import graphs
from trtflow.errors import RecipeError
from trtflow.frameworks.onnx_file import OnnxFile, import_onnx
from trtflow.graph import files
from trtflow.graph.cleaning import Cleaner
from trtflow.graph.session import Session

PLACES = {
    "an initializer": "g (float[512] x) => (float[512] y) <float[1] w = {0}> { y = Add(x, w) }",
    "a Constant": "g (float[512] x) => (float[512] y) { c = Constant<value = float[1] w {0}>() y = Add(x, c) }",
    "an output": "g (float[512] x) => (float[512] y) { y = Constant<value = float[1] w {0}>() }",
    "a branch": """g (float[512] x) => (float[512] y) { m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)
        y = If(c) <then_branch = a () => (float[512] p) { p = Constant<value = float[1] w {0}>() },
                   else_branch = b () => (float[512] q) { q = Neg(x) }> }""",
    "a function": """g (float[512] x) => (float[512] y) { y = local.f(x) }
        <domain: "local", opset_import: ["": 20]>
        f (a) => (b) { c = Constant<value = float[1] w {0}>() b = Add(a, c) }""",
}


def tensors_in(message):
    if isinstance(message, onnx.TensorProto):
        yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(inner)


def save_with_sidecar(folder, place, location):
    model = graphs.parse(PLACES[place])
    model.opset_import.append(onnx.helper.make_opsetid("local", 1))
    [tensor] = tensors_in(model)
    tensor.CopyFrom(onnx.TensorProto(name="w", dims=[512], data_type=1, data_location=onnx.TensorProto.EXTERNAL))
    tensor.external_data.add(key="location", value=location)
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("place", PLACES)
def test_a_sidecar_is_found_and_checked_wherever_its_tensor_sits(tmp_path, place):
    path, weights = save_with_sidecar(tmp_path / "model", place, "weights"), graphs.normal(512)
    with pytest.raises(RecipeError, match="`weights` is missing"):
        import_onnx(path)
    weights[:100].tofile(path.with_name("weights"))
    with pytest.raises(RecipeError, match="cut short"):
        import_onnx(path)
    weights.tofile(path.with_name("weights"))
    model = import_onnx(path)
    cleaner = Cleaner(model, lambda text: None)
    cleaner.reshape()
    cleaner.clean()
    saved = files.save(model, tmp_path, lambda file: file)[0]
    path.with_name("weights").unlink()
    result = Session(saved).run({"x": np.ones(512, np.float32)})["y"]
    np.testing.assert_array_equal(result, weights + (place not in ("an output", "a branch")))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_a_sidecar_outside_the_folder_is_refused(tmp_path, place, how):
    graphs.normal(512).tofile(tmp_path / "weights")
    location = {"relative": "../weights", "absolute": str(tmp_path / "weights"), "link": "weights"}[how]
    path = save_with_sidecar(tmp_path / "model", place, location)
    path.with_name("weights").symlink_to(tmp_path / "weights")
    with pytest.raises(RecipeError, match="outside the model's folder"):
        import_onnx(path)


def test_a_model_in_a_hub_cache_works_and_an_edited_sidecar_reruns(project):
    blobs, snapshot = project / "hub" / "blobs", project / "hub" / "snapshots" / "main"
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    onnx.save(graphs.classifier(), blobs / "aaa", save_as_external_data=True, location="model.onnx_data")
    (blobs / "model.onnx_data").rename(blobs / "bbb")
    (snapshot / "model.onnx").symlink_to("../../blobs/aaa")
    (snapshot / "model.onnx_data").symlink_to("../../blobs/bbb")
    project.recipe(graphs.CLASSIFIER_RECIPE.replace("model.onnx", "hub/snapshots/main/model.onnx"))
    assert project.check().expect(0).variant["accuracy"][0]["passed"]
    (np.fromfile(blobs / "bbb", np.float32) / 2).tofile(blobs / "bbb")
    run = project.check().expect(0)
    assert "model.onnx_data changed" in run.reason("export")
    assert run.stages("ran") == {"export", "reference", "cleanup", "precision", "check"}


def test_many_weights_need_few_open_files(tmp_path):
    count = 300
    body = " ".join(f"t{i} = Transpose(w{i}) x{i + 1} = MatMul(x{i}, t{i})" for i in range(count))
    weights = {f"w{i}": graphs.normal(16, 16, seed=i) for i in range(count)}
    proto = graphs.parse(f"g (float[1, 16] x0) => (float[1, 16] x{count}) {{ {body} }}", **weights)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    before = len(os.listdir("/dev/fd"))
    model = import_onnx(tmp_path / "model.onnx")
    Cleaner(model, lambda text: None).clean()
    assert model.graph.num_nodes() == count
    assert all(isinstance(value.const_value, ir.LazyTensor) for value in model.graph.initializers.values())
    files.save_for_users(model, tmp_path, lambda file: file)
    assert len(os.listdir("/dev/fd")) - before < 10


@pytest.mark.parametrize(
    ("body", "cause"),
    [("y = Add(x, nowhere)", "nowhere"), ("y = MatMul(x, x)", "MatMul"), ("a = Relu(y) y = Add(x, a)", "cycle")],
)
def test_an_invalid_graph_names_its_fault(tmp_path, body, cause):
    path = graphs.save(tmp_path / "model.onnx", f"g (float[2, 3] x) => (float[2, 3] y) {{ {body} }}")
    with pytest.raises(RecipeError, match=f"not valid ONNX.*{cause}"):
        import_onnx(path)


def test_an_invalid_file_is_the_recipes_fault(project):
    graphs.save(project / "model.onnx", "g (float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }")
    project.recipe("model: {path: model.onnx}")
    project.publish().expect(2, "model.path", "model.onnx is not valid ONNX", "Add")


def test_an_unsorted_file_older_than_any_runtime_builds(project):
    text = "g (float[2, 4] x, float[4] w) => (float[2, 4] y) { y = Relu(a) a = Add<broadcast=1>(x, w) }"
    model = graphs.parse(text, 6, w=graphs.normal(4))
    model.ir_version = 3
    onnx.save(model, project / "model.onnx")
    project.recipe("model: {path: model.onnx}")
    run = project.publish().expect(0)
    assert run.variant["accuracy"][0]["passed"]
    assert run.result["cleanup"]["opset"] == 13


def test_repeated_node_names_still_give_a_reference(tmp_path):
    path = graphs.save(tmp_path / "model.onnx", "g (float[2] x) => (float[2] y) { [n] a = Neg(x) [n] y = Relu(a) }")
    outputs = OnnxFile({"path": path, "weights": None}, []).run({"x": np.float32([-3, 1])})
    assert outputs["y"].tolist() == [3, 0]


def test_the_published_file_holds_every_weight_whatever_its_type_and_origin(tmp_path):
    weights = {"a": graphs.normal(300, 300), "b": np.arange(5000, dtype=np.int32), "c": np.float16([1, 2])}
    proto = graphs.parse("g () => (float[300, 300] a, int32[5000] b, float16[2] c) {}", **weights)
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=100_000)
    [path] = files.save_for_users(files.load(tmp_path / "model.onnx"), tmp_path, lambda file: file)
    saved = onnx.load(path, load_external_data=False)
    onnx.checker.check_model(saved, full_check=True)
    np.testing.assert_equal({t.name: onnx.numpy_helper.to_array(t) for t in saved.graph.initializer}, weights)


def test_an_input_or_output_that_numpy_lacks_is_refused(project):
    graphs.save(project / "model.onnx", "g (float[2, 4] x) => (bfloat16[2, 4] y) { y = Cast<to = 16>(x) }")
    project.recipe("model: {path: model.onnx}")
    project.check().expect(2, "`y` is bfloat16", "float32 inputs and outputs")


def test_stfts_of_signals_with_two_axes_are_built(project):
    text = """g (float[2,256] x) => (float[2,7,9,2] y) {
        first = STFT(x, step, window) flat = Flatten(first) short = Slice(flat, start, end, axis)
        y = STFT(short, step, window) }"""
    numbers = {"step": np.int64(8), "start": [0], "end": [64], "axis": [1]}
    graphs.save(project / "model.onnx", text, window=np.hanning(16).astype(np.float32), **numbers)
    project.recipe("{model: {path: model.onnx}, build: {precision: fp32}}")
    assert project.publish().expect(0).variant["accuracy"][0]["passed"]
