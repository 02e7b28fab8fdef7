"""PyTorch's two exporters. Each fails on models that the other takes."""

import re
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from trtflow.accuracy.generated import Arrays
from trtflow.errors import StageError, summary_of
from trtflow.frameworks.pytorch.adapter import WRAPPED, Adapter
from trtflow.graph import files
from trtflow.graph.provenance import keep_only_source_modules
from trtflow.signature import Json, Signature

_Axes = dict[str, dict[int, str]]
_Exporter = Callable[[Adapter, tuple[Any, ...], _Axes, int], ir.Model]
_NEWEST_TORCHSCRIPT_OPSET = 20
_FIRST_OPSET_WITH_CUMSUM = 11
_WAYS_OUT = {
    "grouped_mm": "For a hub model, add `args: {experts_implementation: batched_mm}` under `model`.",
    "_detect_is_causal_mask": "Tell nn.Transformer whether its mask is causal, as with `tgt_is_causal=True`.",
}
"""By a name in the traceback."""


def _with_dynamo(adapter: Adapter, example: tuple[Any, ...], axes: _Axes, opset: int) -> ir.Model:
    program = torch.onnx.export(
        adapter,
        example,
        dynamo=True,
        input_names=list(axes),
        output_names=list(adapter.outputs),
        dynamic_shapes=(tuple(named or None for named in axes.values()),) if any(axes.values()) else None,
        opset_version=opset,
        # Cleanup does this, for every source alike.
        optimize=False,
        verbose=False,
    )
    graph: ir.Model = program.model
    for value, named in zip(graph.graph.inputs, axes.values(), strict=True):
        for axis, name in named.items():
            if value.shape and value.shape.is_static(axis):
                raise ValueError(f"the model's code fixes `{name}` at {value.shape[axis]}")
    return graph


def _cumsum(graph: Any, tensor: Any, axis: Any, dtype: Any = None) -> Any:
    """The TorchScript exporter's own can keep the input's type, so that a running count of booleans is boolean."""
    if dtype is not None and not dtype.node().mustBeNone():
        asked = torch.onnx.JitScalarType(int(dtype.node().t("value")))
        tensor = graph.op("Cast", tensor, to_i=asked.onnx_type())
    elif (given := tensor.type().dtype()) is not None and not given.is_floating_point:
        tensor = graph.op("Cast", tensor, to_i=int(ir.DataType.INT64))
    return graph.op("CumSum", tensor, axis)


def _with_torchscript(adapter: Adapter, example: tuple[Any, ...], axes: _Axes, opset: int) -> ir.Model:
    # PyTorch 2.16 no longer has it as torch.jit.trace.
    from torch.jit._trace import trace

    torch.onnx.register_custom_op_symbolic("aten::cumsum", _cumsum, _FIRST_OPSET_WITH_CUMSUM)
    is_scripted = isinstance(adapter.wrapped, torch.jit.ScriptModule)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        torch.onnx.export(
            trace(adapter, example, check_trace=False, strict=False) if is_scripted else adapter,
            example,
            str(Path(folder, "model.onnx")),
            dynamo=False,
            input_names=list(axes),
            output_names=list(adapter.outputs),
            dynamic_axes=axes,
            opset_version=min(opset, _NEWEST_TORCHSCRIPT_OPSET),
        )
        graph = ir.external_data.load_to_model(files.load(Path(folder, "model.onnx")))
    # It leaves out inputs that the model ignores, but the engine's contract is the recipe's.
    kept = {value.name: value for value in graph.graph.inputs}
    graph.graph.inputs[:] = [
        kept.get(name) or ir.val(name, ir.DataType.from_numpy(tensor.numpy().dtype))
        for name, tensor in zip(axes, example, strict=True)
    ]
    return graph


def _guards_a_softmax(model: ir.Model) -> bool:
    """The dynamo exporter does so for `scaled_dot_product_attention` with a boolean mask."""
    softmaxes = (node for node in model.graph if node.op_type == "Softmax")
    return any(reader.op_type == "IsNaN" for node in softmaxes for reader in node.successors())


def _reason(error: BaseException, inputs: list[str]) -> str:
    """Its root cause, with the recipe's names in place of the adapter's."""
    traced = "".join(traceback.format_exception(error))
    while error.__cause__:
        error = error.__cause__
    reason = re.sub(r"\w+\['tensors'\]\[(\d+)\]", lambda match: inputs[int(match[1])], summary_of(error))
    return "\n    ".join([reason, *(way_out for sign, way_out in _WAYS_OUT.items() if sign in traced)])


def export_module(
    adapter: Adapter, signature: Signature, example: Arrays, options: Json
) -> tuple[ir.Model, dict[str, Any]]:
    exporters: dict[str, _Exporter] = {"dynamo": _with_dynamo, "torchscript": _with_torchscript}
    if options["exporter"] != "auto":
        exporters = {options["exporter"]: exporters[options["exporter"]]}
    elif isinstance(adapter.wrapped, torch.jit.ScriptModule):
        del exporters["dynamo"]
    axes = {
        tensor.name: {axis: size for axis, size in enumerate(tensor.shape) if isinstance(size, str)}
        for tensor in signature.inputs
    }
    failures: dict[str, str] = {}
    for name, exporter in exporters.items():
        try:
            graph = exporter(adapter, tuple(map(torch.tensor, example.values())), axes, options["opset"])
        except Exception as error:
            traceback.print_exc()
            failures[name] = _reason(error, list(axes))
            continue
        LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=1024)(graph)
        keep_only_source_modules(graph, WRAPPED)
        facts = {"exporter": name, "exporters_that_failed": failures}
        return graph, facts | {"has_boolean_attention_mask": name == "dynamo" and _guards_a_softmax(graph)}
    reasons = "".join(f"\n  {name}: {reason}" for name, reason in failures.items())
    raise StageError(
        f"PyTorch could not export the model.{reasons}\n"
        "Write the operation named there another way, or have the factory return the model without it."
    )
