"""An ONNX file as the source. Its reference is the untouched file in ONNX Runtime."""

import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from trtflow.accuracy.generated import Arrays
from trtflow.errors import RecipeError, summary_of
from trtflow.frameworks.contract import Model
from trtflow.graph import files, interface, opsets
from trtflow.graph.checking import INVALID, check
from trtflow.graph.normal_form import normalize
from trtflow.graph.provenance import keep_only_source_modules
from trtflow.graph.session import Session, lacks_an_operator
from trtflow.graph.shapes import infer_shapes
from trtflow.graph.sidecars import attach_weights
from trtflow.graph.signals import complete_signals
from trtflow.signature import UNKNOWN, Json, Signature, Sizes, Tensor


def _declared(value: ir.Value) -> Tensor:
    if value.shape is None:
        raise RecipeError(f"the input `{value.name}` has no shape, which ONNX requires", key="model.path")
    sizes = [size if isinstance(size, int) else size.value for size in value.shape]
    is_open = [size is None or (size < 0 if isinstance(size, int) else not size[:1].isalpha()) for size in sizes]
    shape = tuple(UNKNOWN if unnamed or size is None else size for size, unnamed in zip(sizes, is_open, strict=True))
    return Tensor(value.name or "", shape, interface.dtype_name(value))


def _check_numpy_has_its_type(value: ir.Value) -> None:
    if value.dtype and value.dtype.numpy().type.__module__ != "numpy":
        raise RecipeError(
            f"`{value.name}` is {value.dtype.numpy().name}, which NumPy lacks, so the model cannot be validated. "
            "Export it with float32 inputs and outputs; build.precision chooses what it computes in.",
            key="model.path",
        )


def import_onnx(path: Path) -> ir.Model:
    """The file's graph: checked, in normal form, and with shapes that can be trusted."""
    try:
        model = files.load(path)
        attach_weights(model, path)
    except (DecodeError, ValueError, RuntimeError, TypeError) as error:
        message = f"{path.name} is damaged or cut short ({summary_of(error)}); copy or export it again"
        raise RecipeError(message, key="model.path") from error
    if not model.graph.outputs:
        raise RecipeError(f"{path.name} holds no graph with outputs; copy or export it again", key="model.path")
    if (opset := model.opset_imports.get("", 0)) > onnx.defs.onnx_opset_version():
        message = f"{path.name} has opset {opset}, which ONNX {onnx.__version__} does not know"
        raise RecipeError(f"{message}; upgrade onnx, or export the model at a lower opset", key="model.path")
    try:
        normalize(model)
        check(model, with_shapes=False)
        infer_shapes(model)
        complete_signals(model)
        check(model)
    except (*INVALID, ValueError, RuntimeError) as error:
        message = f"{path.name} is not valid ONNX ({summary_of(error)}); export it again"
        if any(node.domain.startswith("com.microsoft") for node in model.graph):
            message += ", without ONNX Runtime's optimizations, which add operators of their own"
        raise RecipeError(message, key="model.path") from error
    return model


class OnnxFile(Model):
    title = f"ONNX {onnx.__version__}"

    def __init__(self, settings: Json, outputs: list[str]) -> None:
        if settings["weights"]:
            raise RecipeError("an ONNX model holds its own weights; remove this", key="model.weights")
        self._path = Path(os.path.abspath(settings["path"]))
        self._graph: ir.Model | None = import_onnx(self._path)
        self._opset = self._graph.opset_imports.get("", opsets.LIFTED_TO)
        interface.select_outputs(self._graph, outputs)
        for value in (*self._graph.graph.inputs, *self._graph.graph.outputs):
            _check_numpy_has_its_type(value)
        self._outputs = list(dict.fromkeys(value.name or "" for value in self._graph.graph.outputs))
        self.declared_inputs = [_declared(value) for value in self._graph.graph.inputs]

    def export(self, signature: Signature, sizes: Sizes, options: Json) -> tuple[ir.Model, dict[str, Any]]:
        # Handed over, so that embedded weights are not held in memory beside ONNX Runtime's copy.
        graph, self._graph = self._graph or import_onnx(self._path), None
        interface.select_outputs(graph, self._outputs)
        keep_only_source_modules(graph)
        return graph, {}

    def _open_session(self) -> Session:
        is_too_old = self._opset < opsets.OLDEST_FOR_RUNTIMES
        try:
            if not is_too_old:
                return Session(self._path)
        except Exception as error:
            if lacks_an_operator(error):
                raise
        # ONNX Runtime refuses repeated node names and stale shapes, which importing mends.
        model = import_onnx(self._path)
        if is_too_old:
            opsets.convert_opset(model, None)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            return Session(files.save(model, Path(folder), keep=lambda file: file)[0])

    @functools.cached_property
    def _session(self) -> Session | None:
        self._graph = None
        try:
            return self._open_session()
        except Exception as error:
            if not lacks_an_operator(error):
                raise
            return None

    def run(self, inputs: Arrays) -> Arrays:
        """Gives no outputs if ONNX Runtime lacks an operator, since a cut or an edit may yet remove that."""
        try:
            if self._session is None:
                return {}
            outputs = self._session.run(inputs)
        except Exception as error:
            message = f"ONNX Runtime cannot run {self._path.name}, so there is no reference: {summary_of(error)}"
            raise RecipeError(message, key="model.path") from error
        return {name: outputs[name] for name in self._outputs}
