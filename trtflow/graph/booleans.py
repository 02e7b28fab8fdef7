"""Computes in INT32 the maxima and minima of booleans, which TensorRT lacks."""

import numpy as np
import onnx_ir as ir

from trtflow.graph.nodes import add_constant, cast, operator_of
from trtflow.graph.normal_form import name_uniquely

_T = ir.DataType
_OPERATORS = {"ReduceMax", "ReduceMin", "Max", "Min", "Add"}
"""ONNX allows booleans in the first two. PyTorch's TorchScript exporter writes the others all the same."""


def _compute_in_int32(node: ir.Node) -> None:
    assert node.graph is not None
    inputs = list(node.inputs)
    for place, source in enumerate(inputs):
        if source and source.dtype == _T.BOOL:
            node.prepend(widened := cast(source, _T.INT32))
            inputs[place] = widened.outputs[0]
    number = ir.val(f"{node.name}/number", _T.INT32, node.outputs[0].shape)
    node.prepend(ir.node(node.op_type, inputs, dict(node.attributes), outputs=[number]))
    # Not a Cast: the maximum of nothing is false, but the least integer.
    node.op_type = "Greater"
    node.attributes.clear()
    node.resize_inputs(2)
    node.replace_input_with(0, number)
    node.replace_input_with(1, add_constant(node.graph, f"{node.name}/zero", ir.tensor(np.array(0, np.int32))))


def widen_booleans(model: ir.Model) -> None:
    """Needs types."""
    nodes = [node for node in model.graph.all_nodes() if operator_of(node) in _OPERATORS]
    if nodes := [node for node in nodes if node.inputs[0] and node.inputs[0].dtype == _T.BOOL]:
        for node in nodes:
            _compute_in_int32(node)
        name_uniquely(model)
