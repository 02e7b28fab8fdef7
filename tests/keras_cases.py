"""Run as a script in an empty folder: saves small models, opens each as a stage does, and writes tried.json."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
import tf_keras

from trtflow import TrtflowError, load_recipe
from trtflow.frameworks.source import Source
from trtflow.graph.checking import check
from trtflow.stages import export
from trtflow.usercode import sightings

NET = """
import keras, tf_keras

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

class Old:
    class Double(tf_keras.layers.Layer):
        def call(self, x):
            return 2 * x

class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(2)
    def call(self, x):
        return self.head(x)

def build(library, width=3, depth=1, policy=None):
    keras = __import__(library)
    hidden = [keras.layers.Dense(width, "gelu", name=f"hidden{i}", dtype=policy) for i in range(depth)]
    return keras.Sequential([keras.Input((4,), name="x"), *hidden, keras.layers.Dense(2, name="head", dtype=policy)])

def named():
    first, second = keras.Input((None, 4)), keras.Input((4,))
    return keras.Model(
        {"first": first, "second": second},
        [*keras.layers.GRU(2, return_state=True, name="memory")(first), keras.layers.ReLU(name="second")(second)],
    )

def stateful():
    return keras.Sequential([keras.Input((3, 4), 2), keras.layers.LSTM(2, stateful=True, name="memory")])

def text():
    return keras.Sequential([keras.Input((1,), dtype="string", name="words"), keras.layers.Identity()])

def hard_swish():
    layers = keras.layers
    blocks = [layers.Conv2D(4, 1, use_bias=False, activation="hard_swish") for _ in range(3)]
    return keras.Sequential([keras.Input((4, 4, 4), name="x"), *blocks])

def classic(library):
    keras = __import__(library)
    layers = [keras.layers.Embedding(7, 4), keras.layers.Normalization(mean=1, variance=4)]
    return keras.Sequential([keras.Input((4,), name="x"), *layers, keras.layers.Conv1D(4, 1, groups=2)])

def gamma():
    import tensorflow as tf
    return keras.Sequential([keras.Input((4,), name="x"), keras.layers.Lambda(tf.math.lgamma)])
"""
X = np.random.default_rng(0).standard_normal((2, 4), "float32")
tried = {}


def attempt(case, model, expected=None, *, inputs=None, exported=False, **recipe):
    Path("ran").unlink(missing_ok=True)
    Path("recipe.yaml").write_text(json.dumps({"model": model} | recipe))
    try:
        settings = export.task(load_recipe("recipe.yaml")).settings
        source = Source(settings)
        outputs = source.run(inputs or {"x": X})
        outcome = {"inputs": {tensor.name: tensor.shape for tensor in source.declared_inputs}, "outputs": list(outputs)}
        if exported:
            check(graph := source.export(settings["export"])[0], with_shapes=False)
            outcome["operators"] = [node.op_type for node in graph.graph]
        if expected is not None:
            outcome["error"] = float(np.abs(next(iter(outputs.values())) - expected).max())
    except TrtflowError as error:
        outcome = {"code": error.exit_code, "message": str(error)}
    tried[case] = outcome | {"code ran": Path("ran").exists()}


def factory(library, weights, **args):
    return {"factory": "net.py:build", "args": {"library": library.__name__} | args, "weights": weights}


def files_and_weights(library):
    name, model = library.__name__, net.build(library.__name__)
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(X, X[:, :2])
    for suffix in (".h5", ".keras"):
        model.save(name + suffix)
        attempt(f"loads {name} {suffix}", {"path": shutil.copy(name + suffix, f"{name}{suffix}.bak")}, model(X))
    model.save_weights(f"{name}.weights.h5")
    attempt(f"loads {name} weights", factory(library, shutil.copy(f"{name}.weights.h5", f"{name}-w.h5")), model(X))
    attempt(f"loads {name} weights of a whole model", factory(library, f"{name}.h5"), model(X))

    half = net.build(name, policy="float16")
    half.save(f"{name}-half.keras")
    model.set_weights(half.get_weights())
    attempt(f"loads {name} float16", {"path": f"{name}-half.keras"}, model(X))


def misfits():
    model = net.build("tf_keras")
    model.save_weights("epoch3")
    attempt("loads a checkpoint", factory(tf_keras, "epoch3.index"), model(X))
    model.save("old-saved")
    attempt("loads a Keras 2 SavedModel", {"path": "old-saved"}, model(X))
    for change, args in {"wider": {"width": 5}, "deeper": {"depth": 2}, "shallower": {"depth": 0}}.items():
        attempt(f"{change} .weights.h5", factory(keras, "keras.weights.h5", **args))
        attempt(f"{change} .h5", factory(tf_keras, "tf_keras.h5", **args))
        attempt(f"{change} .index", factory(tf_keras, "epoch3.index", **args))
    subclassed = net.Subclassed()
    expected = subclassed(X)
    subclassed.save_weights("subclassed.weights.h5")
    attempt("loads a subclassed model", {"factory": "net.py:Subclassed", "weights": "subclassed.weights.h5"}, expected)


def lambdas_and_custom_layers(library, double):
    name = library.__name__
    marker = library.layers.Lambda(lambda x: open("ran", "w").close() or x, output_shape=(4,), name="marker")
    nested = library.Sequential([library.Input((4,), name="x"), library.Sequential([marker])])
    custom = library.Sequential([library.Input((4,), name="x"), library.layers.Identity(), getattr(*double)()])
    for suffix in (".h5", ".keras"):
        nested.save(f"{name}-lambda{suffix}")
        custom.save(f"{name}-custom{suffix}")
        attempt(f"{name} lambda{suffix}", {"path": f"{name}-lambda{suffix}"})
        attempt(f"{name} custom{suffix}", {"path": f"{name}-custom{suffix}"})
    trusted = ".keras" if library is keras else ".h5"
    attempt(f"loads {name} trusted lambda{trusted}", {"path": f"{name}-lambda{trusted}", "trust": True}, X)
    reference = "net.py:Double" if library is keras else "net.py:Old.Double"
    attempt(f"loads {name} custom", {"path": f"{name}-custom.keras", "custom_objects": {"Double": reference}}, 2 * X)


def edited_configs():
    def with_layer(case, layer, **model):
        path = shutil.copy("tf_keras.h5", f"edited{len(tried)}.h5")
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            config["config"]["layers"].append(layer)
            file.attrs["model_config"] = json.dumps(config)
        attempt(case, {"path": path} | model)

    def activation(module, name):
        function = {"module": module, "class_name": "function", "config": name, "registered_name": name}
        return {"class_name": "Activation", "config": {"activation": function}}

    Path("marker.py").write_text("open('ran', 'w').close()\ndef run(x): return x")
    with_layer("tensorflow function", {"class_name": "TFOpLambda", "config": {"function": "io.write_file"}})
    with_layer("foreign module", activation("marker", "run"))
    with_layer("builtin", activation("builtins", "print"))
    with_layer("imported by keras", activation("keras.src.layers.core.lambda_layer", "generic_utils.func_load"))
    disguised = {"module": "marker", "class_name": "Double", "registered_name": "other", "config": {}}
    with_layer("known name, foreign module", disguised, custom_objects={"Double": "net.py:Old.Double"})
    with zipfile.ZipFile("torch.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"class_name": "TorchModuleWrapper", "config": {"module": ""}}))
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.0.0"}))
    attempt("pickled torch", {"path": "torch.keras"})


def saved_model_with(case, effect):
    module = tf.Module()
    inner = tf.function(lambda x: [effect(x), x][1], autograph=False)
    module.serve = tf.function(lambda x: inner(x), [tf.TensorSpec([None, 4], name="x")], autograph=False)
    tf.saved_model.save(module, f"saved-{case}", module.serve)
    attempt(f"saved model {case}", {"path": f"saved-{case}"})


Path("net.py").write_text(NET)
sys.path.insert(0, os.getcwd())
import net  # noqa: E402

files_and_weights(keras)
files_and_weights(tf_keras)
misfits()
lambdas_and_custom_layers(keras, (net, "Double"))
lambdas_and_custom_layers(tf_keras, (net.Old, "Double"))
edited_configs()
saved_model_with("python", lambda x: tf.py_function(abs, [x], tf.float32))
saved_model_with("file", lambda x: tf.io.write_file("ran", ""))
saved_model_with(
    "checkpoint", lambda x: tf.raw_ops.SaveV2(prefix="ran", tensor_names=["x"], shape_and_slices=[""], tensors=[x])
)
attempt("trusted custom", {"path": "keras-custom.keras", "trust": True})
attempt("names", {"factory": "net.py:named"}, inputs={"second": X, "first": X[:, None]})
attempt("renamed", {"path": "keras.keras"}, outputs=["logits"])
attempt("weights as a model", {"path": "keras.weights.h5"})
Path("short.h5").write_bytes(Path("keras.h5").read_bytes()[:2000])
attempt("cut short", {"path": "short.h5"})
x = keras.Input((4,))
keras.Model(x, x / 2).save("operation.h5")
attempt("operation in .h5", {"path": "operation.h5"})
attempt("stateful", {"factory": "net.py:stateful"})
attempt("text", {"factory": "net.py:text"})
attempt("no such operator", {"factory": "net.py:gamma"}, exported=True)
attempt("hard swish", {"factory": "net.py:hard_swish"}, inputs={"x": np.ones((1, 4, 4, 4), "float32")}, exported=True)
for library in ("keras", "tf_keras"):
    classic = {"factory": "net.py:classic", "args": {"library": library}}
    attempt(f"classic {library}", classic, inputs={"x": np.ones((1, 4), "float32")}, exported=True)
tried["files read"] = [Path(path).name for kind, path in sightings.paths if kind == "file"]
Path("tried.json").write_text(json.dumps(tried))
