"""Keras on its torch backend, the route of a machine without TensorFlow."""

import shutil

import pytest

from tests.test_keras_files import EXAMPLE

NET = """
    import keras
    from keras import layers
    assert keras.backend.backend() == "torch"
    def build():
        series = keras.Input((None, 3), name="series")
        x = layers.Bidirectional(layers.LSTM(2))(layers.GRU(2, return_sequences=True)(series))
        return keras.Model(series, layers.Dense(2, "gelu", name="scores")(layers.Dropout(0.5)(x)))
    def small():
        return keras.Sequential([keras.Input((None, 3), name="series"), layers.SimpleRNN(2)])
"""


@pytest.fixture
def project(project):
    project.env["KERAS_BACKEND"] = "torch"
    project.write("net.py", NET)
    return project


@pytest.mark.slow
def test_recurrent_layers_build_at_a_fixed_length_with_an_open_batch(project):
    project.recipe("""
        model: {factory: net.py:build}
        inputs: {series: [batch, 2, 3]}
        build: {profiles: [{batch: {min: 1, opt: 2, max: 4}}]}
    """)
    run = project.publish().expect(0)

    assert {"check", "build"} <= run.stages("ran")
    assert str(project.folder.parent).encode() not in (project.out / "fp32/model.onnx").read_bytes()


def test_a_length_that_unrolling_would_fix_is_refused(project):
    # At `opt` alone, no comparison of outputs could show that the length was baked in.
    project.recipe("""
        model: {factory: net.py:small}
        inputs: {series: [batch, steps, 3]}
        build: {profiles: [{batch: 2, steps: 2}]}
    """)
    project.check().expect(2, "unrolls recurrent layers", "Give `steps` one size")


@pytest.mark.slow
def test_a_keras_2_file_that_keras_3_cannot_read_asks_for_tf_keras(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    on_torch = project.env.pop("KERAS_BACKEND")
    project.apply("--until", "export").expect(0)

    # The export from TensorFlow must not be taken from the cache.
    project.env["KERAS_BACKEND"] = on_torch
    project.check().expect(3, "Keras 2 file needs TensorFlow", "pip install tf-keras")
