"""Opens the recipe's model, and presents it with the engine's inputs, outputs and layouts."""

import contextlib
import dataclasses
import functools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from trtflow.accuracy.generated import Arrays
from trtflow.errors import RecipeError
from trtflow.frameworks.contract import GpuRun, Model
from trtflow.frameworks.formats import Format, format_of
from trtflow.frameworks.inputs import merge_inputs
from trtflow.frameworks.keras import opening as keras_opening
from trtflow.frameworks.keras.backend import settle_backend
from trtflow.graph import interface
from trtflow.graph.indices import with_index_range
from trtflow.signature import Json, Signature, Sizes, Tensor
from trtflow.usercode.calling import resolve, seed_everything, users_fault
from trtflow.usercode.sightings import depend_on

_DEFAULT_TRACED_SIZE = 32


def _is_torch_module(made: object) -> bool:
    return "torch" in sys.modules and isinstance(made, sys.modules["torch"].nn.Module)


def _from_factory(settings: Json, outputs: list[str]) -> Model:
    # The recipe's other paths must not depend on where the user's code leaves the working directory.
    with contextlib.chdir("."):
        factory = resolve(settings["factory"], "model.factory")
        is_model = _is_torch_module(factory) or keras_opening.library_of(factory)
        with users_fault(settings["factory"].rpartition(":")[2], "model.factory"):
            made = factory if is_model else factory(**dict(sorted(settings["args"].items())))
    # First, since on its torch backend a Keras model is a PyTorch module too.
    if library := keras_opening.library_of(made):
        return keras_opening.from_model(made, library, settings, outputs)
    if _is_torch_module(made):
        from trtflow.frameworks.pytorch.opening import from_module

        return from_module(made, settings, outputs)
    raise RecipeError(f"must return a PyTorch or Keras model, not {type(made).__name__}", key="model.factory")


def _from_path(settings: Json, outputs: list[str]) -> Model:
    path = Path(settings["path"])
    found = format_of(path, "model.path")
    if found == Format.ONNX:
        from trtflow.frameworks.onnx_file import OnnxFile

        return OnnxFile(settings, outputs)
    if found in (Format.TORCH_PICKLE, Format.TORCHSCRIPT, Format.EXPORTED_PROGRAM):
        from trtflow.frameworks.pytorch.opening import from_file

        return from_file(found, settings, outputs)
    if found in (Format.KERAS, Format.HDF5):
        return keras_opening.from_file(found, settings, outputs)
    if found == Format.SAVED_MODEL:
        from trtflow.frameworks.keras.saved_model import SavedModel

        return SavedModel(settings, outputs)
    way_out = (
        "name it under model.hub" if found == Format.TRANSFORMERS else "name it under model.weights, beside a factory"
    )
    raise RecipeError(f"{path.name} is {found}, not a whole model; {way_out}", key="model.path")


@functools.lru_cache(maxsize=1)
def _open(request: str) -> Model:
    settings, outputs = json.loads(request)
    seed_everything()
    settle_backend()
    for key in ("path", "weights"):
        if settings[key] and Path(settings[key]).is_file():
            depend_on(settings[key])
    if settings["hub"]:
        from trtflow.frameworks.pytorch.hub import from_hub

        return from_hub(settings, outputs)
    return _from_factory(settings, outputs) if settings["factory"] else _from_path(settings, outputs)


class Source:
    """`settings` holds the recipe's `model`, `inputs` and `outputs`. Stages in one worker share the model."""

    def __init__(self, settings: Json) -> None:
        self._model = _open(json.dumps([settings["model"], [output["name"] for output in settings["outputs"]]]))
        self._inputs = settings["inputs"]
        self._channels_first = {t["name"] for t in (*settings["inputs"], *settings["outputs"]) if t["layout"]}
        self.title, self.guess_inputs = self._model.title, self._model.guess_inputs

    @property
    def declared_inputs(self) -> list[Tensor]:
        return [self._permuted(tensor, interface.to_channels_first) for tensor in self._model.declared_inputs]

    def _permuted(self, tensor: Tensor, permutation: Any) -> Tensor:
        if tensor.name not in self._channels_first or len(tensor.shape) < 3:
            return tensor
        return dataclasses.replace(tensor, shape=tuple(tensor.shape[a] for a in permutation(len(tensor.shape))))

    def _transposed(self, arrays: Arrays, permutation: Any) -> Arrays:
        return {
            name: np.ascontiguousarray(array.transpose(permutation(array.ndim)))
            if name in self._channels_first
            else array
            for name, array in arrays.items()
        }

    def export(self, options: Json) -> tuple[ir.Model, Signature, dict[str, Any]]:
        inputs = merge_inputs(self.declared_inputs, self._inputs, binding=self._model.inputs_are_binding)
        native = Signature(tuple(self._permuted(tensor, interface.to_channels_last) for tensor in inputs))
        # Exporters take a size of 0 or 1 for a constant.
        sizes: Sizes = {
            name: options["sizes"].get(name, 2 if name == native.batch else _DEFAULT_TRACED_SIZE)
            for name in native.dimensions
        }
        graph, facts = self._model.export(native, sizes, options)
        interface.declare_inputs(graph, native.inputs)
        interface.make_channels_first(graph, self._channels_first)
        inputs = [with_index_range(tensor, graph) for tensor in inputs]
        return graph, interface.describe_outputs(graph, inputs), facts

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self._model.run(self._transposed(inputs, interface.to_channels_last))
        return self._transposed(outputs, interface.to_channels_first)

    def on_gpu(self, inputs: Arrays, precision: str) -> GpuRun:
        return self._model.on_gpu(self._transposed(inputs, interface.to_channels_last), precision)
