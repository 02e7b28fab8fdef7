"""Whole runs from Keras files and factories, on TensorFlow."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "keras-h5"

# Both Keras versions build it. The mask makes loops of the recurrent layers, where tf2onnx has no one operator.
NET = """
    def build(library, masked=False):
        keras = __import__(library)
        layers = keras.layers
        tokens = keras.Input((None,), dtype="int32", name="tokens")
        image = keras.Input((8, 8, 3), name="image")
        x = layers.Embedding(10, 6, mask_zero=masked)(tokens)
        x = layers.GRU(5, return_sequences=True)(x)
        x = layers.LSTM(4)(x) if masked else layers.Bidirectional(layers.LSTM(4))(x)
        features = layers.Conv2D(4, 3, activation="gelu", name="features")(image)
        y = layers.GlobalAveragePooling2D()(layers.BatchNormalization()(features))
        scores = layers.Dense(3, name="scores")(layers.Dropout(0.5)(layers.Concatenate()([x, y])))
        return keras.Model([tokens, image], [scores, features])
"""
SHAPES = """
        inputs:
          tokens: {shape: [batch, steps], range: [0, 9]}
          image: {layout: nchw}
        outputs: {scores: , features: {layout: nchw}}
        build:
          profiles: [{batch: {min: 1, opt: 2, max: 4}, steps: {min: 2, opt: 5, max: 9}}]
"""


def python(project, code):
    command = [sys.executable, project.write("script.py", code)]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def published(project, **inputs):
    session = onnxruntime.InferenceSession(project.out / "fp32/model.onnx")
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def test_the_example_builds_and_is_not_built_twice(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    project.publish().expect(0)

    session = onnxruntime.InferenceSession(project / "out/shapes/fp16/model.onnx")
    assert [(tensor.name, tensor.shape) for tensor in session.get_inputs()] == [("image", ["batch", 3, 16, 16])]
    box = np.zeros((1, 3, 16, 16), "float32")
    box[..., 4:13, 4:13] = 200
    assert session.run(["shape"], {"image": box})[0].argmax() == 0
    assert (project / "out/shapes/fp16/model.plan").is_file()
    assert not project.publish().expect(0).stages("ran")


def test_a_keras_archive_under_any_name_with_recurrent_layers_a_custom_one_and_mixed_precision(project):
    project.write("net.py", NET)
    project.write(
        "layers.py",
        """
        import keras
        class Double(keras.layers.Layer):
            def call(self, x):
                return 2 * x
        """,
    )
    python(
        project,
        """
        import os, keras, numpy as np, layers, net
        def build():
            inner = net.build("keras")
            scores, features = inner.outputs
            return keras.Model(inner.inputs, {"scores": layers.Double()(scores), "features": features})
        full = build()
        keras.mixed_precision.set_global_policy("mixed_float16")
        mixed = build()
        mixed.set_weights(full.get_weights())
        mixed.compile(loss=lambda wanted, given: given)
        mixed.save("model.keras")
        os.rename("model.keras", "model.bin")
        tokens, image = np.arange(21, dtype="int32").reshape(3, 7) % 10, np.random.rand(3, 8, 8, 3).astype("float32")
        np.savez("expected.npz", tokens=tokens, image=image, **full([tokens, image]))
        """,
    )
    project.recipe("        model: {path: model.bin, custom_objects: {Double: layers.py:Double}}" + SHAPES)
    project.publish().expect(0)

    with np.load(project / "expected.npz") as expected:
        outputs = published(project, tokens=expected["tokens"], image=expected["image"].transpose(0, 3, 1, 2))
        assert list(outputs) == ["scores", "features"]
        np.testing.assert_allclose(outputs["scores"], expected["scores"], atol=1e-5)
        np.testing.assert_allclose(outputs["features"], expected["features"].transpose(0, 3, 1, 2), atol=1e-5)
    assert not project.publish().expect(0).stages("ran")


@pytest.mark.slow
def test_a_masked_keras_2_factory_builds_and_exports_the_same_bytes_in_every_process(project):
    project.write("net.py", NET)
    project.recipe("        model: {factory: net.py:build, args: {library: tf_keras, masked: true}}" + SHAPES)
    project.publish().expect(0)
    graph = (project.out / "fp32/model.onnx").read_bytes()

    assert project.publish("--force", "export").expect(0).stages("ran") == {"export"}
    assert str(project.folder.parent).encode() not in graph
    assert sys.prefix.encode() not in graph
    assert "Loop" in {node.op_type for node in onnx.load_from_string(graph).graph.node}


@pytest.mark.slow
def test_a_saved_model_builds_and_new_variables_are_noticed(project):
    project.write("net.py", NET)
    python(
        project,
        """
        import keras, net
        inner = net.build("keras")
        model = keras.Model(inner.inputs, dict(zip(["scores", "features"], inner.outputs)))
        model.export("saved")
        bias = model.get_layer("scores").bias
        bias.assign(bias + 5)
        model.export("retrained")
        """,
    )
    project.recipe("        model: {path: saved}" + SHAPES)
    inputs = {"tokens": np.ones((2, 3), "int32"), "image": np.ones((2, 3, 8, 8), "float32")}
    project.publish().expect(0)
    before = published(project, **inputs)
    outputs = onnxruntime.InferenceSession(project.out / "fp32/model.onnx").get_outputs()
    assert [tensor.shape for tensor in outputs] == [["batch", 3], ["batch", 4, 6, 6]]

    shutil.copytree(project / "retrained/variables", project / "saved/variables", dirs_exist_ok=True)
    assert "variables" in project.publish().expect(0).reason("export")
    np.testing.assert_allclose(published(project, **inputs)["scores"], before["scores"] + 5, atol=1e-5)


@pytest.mark.slow
def test_an_h5_file_that_the_factory_itself_reads_is_a_dependency(project):
    import h5py

    def save(scale):
        with h5py.File(project / "scale.h5", "w") as file:
            file["scale"] = scale

    project.write(
        "net.py",
        """
        import h5py, keras
        def build():
            with h5py.File("scale.h5") as file:
                return keras.Sequential([keras.Input((3,), 2), keras.layers.Rescaling(float(file["scale"][()]))])
        """,
    )
    project.recipe("model: {factory: net.py:build}")
    save(2.0)
    project.apply("--until", "export").expect(0)
    save(3.0)
    assert "scale.h5" in project.apply("--until", "export").expect(0).reason("export")
