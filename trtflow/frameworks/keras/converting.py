"""From a TensorFlow function to ONNX, through tf2onnx."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir
import tensorflow as tf
from tf2onnx import constants
from tf2onnx.convert import from_function

from trtflow.errors import StageError, some_of
from trtflow.frameworks.keras.loops import add_trip_counts
from trtflow.frameworks.keras.mending import mend_tf2onnx
from trtflow.frameworks.keras.ordering import make_canonical
from trtflow.graph.provenance import keep_only_source_modules
from trtflow.signature import SOURCE_MODULE, Signature
from trtflow.usercode.calling import users_fault

_NEWEST_OPSET = max(constants.OPSET_TO_IR_VERSION)
_TENSORFLOWS_OWN_SCOPE = re.compile(r"((Stateful)?PartitionedCall|ConstantFolding|Func)(_\d+)?")


def _keep_only_layers(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        node.name = "/".join(
            part for part in (node.name or "").split("/") if not _TENSORFLOWS_OWN_SCOPE.fullmatch(part)
        )
    keep_only_source_modules(model)


def _refuse_unconverted(model: ir.Model) -> None:
    """tf2onnx copies an operator that it does not know into the graph, and only logs it."""
    left = {
        node.op_type: node.metadata_props.get(SOURCE_MODULE) or node.name
        for node in model.graph.all_nodes()
        if not onnx.defs.has(node.op_type, node.domain)
    }
    if left:
        raise StageError(
            f"tf2onnx cannot convert {some_of([f'{operator} (in {place})' for operator, place in left.items()])}. "
            "Write that operation another way, or leave it out of the model."
        )


def _freeze_captures(graph: ir.Graph, concrete: Any) -> None:
    """tf2onnx makes an input of a tensor that a layer holds outside a variable, such as Normalization's mean."""
    held = {inner.name: outer for outer, inner in concrete.graph.captures if inner.dtype != tf.resource}
    for value in [value for value in graph.inputs if value.name in held]:
        graph.inputs.remove(value)
        value.const_value = ir.tensor(held[value.name].numpy(), name=value.name)
        graph.register_initializer(value)


def _name_interface(graph: ir.Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    graph.inputs[:] = [values[f"trtflow_input_{index}"] for index in range(len(inputs))]
    graph.outputs[:] = [values[f"trtflow_output_{index}"] for index in range(len(outputs))]
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name


def convert(
    call: Callable[[Mapping[str, Any]], Mapping[str, Any]], signature: Signature, outputs: Sequence[str], opset: int
) -> ir.Model:
    inputs = [tensor.name for tensor in signature.inputs]
    # Stand-in names, since TensorFlow changes or rejects many that ONNX takes.
    specs = [
        tf.TensorSpec([size if isinstance(size, int) else None for size in t.shape], t.dtype, f"trtflow_input_{index}")
        for index, t in enumerate(signature.inputs)
    ]

    def traced(*tensors: Any) -> dict[str, Any]:
        results = call(dict(zip(inputs, tensors, strict=True)))
        return {f"trtflow_output_{index}": results[name] for index, name in enumerate(outputs)}

    function = tf.function(traced)
    with users_fault("traced with its open sizes unknown, the model", "model"):
        concrete = function.get_concrete_function(*specs)
    mend_tf2onnx()
    model = ir.serde.deserialize_model(from_function(function, specs, opset=min(opset, _NEWEST_OPSET))[0])
    _freeze_captures(model.graph, concrete)
    add_trip_counts(model)
    _name_interface(model.graph, inputs, outputs)
    _keep_only_layers(model)
    _refuse_unconverted(model)
    make_canonical(model)
    return model
