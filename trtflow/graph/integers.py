"""Computes in INT32 or INT64 what the graph has in integer types that TensorRT cannot compute in.

Results wrap around as they did. The graph's own inputs and outputs keep their types, and so does whatever
belongs to quantization or meets an operator that is not listed here.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from trtflow.graph import files, interface
from trtflow.graph.casts import holds_every
from trtflow.graph.nodes import add_constant, cast, operator_of, values_in
from trtflow.graph.opsets import OLDEST_FOR_PASSES

_T = ir.DataType
_WIDER = {_T.UINT8: _T.INT32, _T.INT8: _T.INT32, _T.UINT16: _T.INT32, _T.INT16: _T.INT32, _T.UINT32: _T.INT64}
_MAY_OVERFLOW = {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Cast", "ScatterElements", "ScatterND"}
_STAY_IN_RANGE = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat", "Split"),
    *("Slice", "Gather", "GatherElements", "GatherND", "Pad", "Where", "Trilu", "DepthToSpace", "SpaceToDepth"),
    *("Min", "Max", "Clip", "Relu", "Sign", "Mod", "ReduceMin", "ReduceMax", "ArgMin", "ArgMax", "TopK"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Shape", "Size", "NonZero", "ConstantOfShape"),
}


def _picks_among_floats(node: ir.Node) -> bool:
    """TensorRT has these for floats only. They just pick elements, and FP32 holds 16 bits exactly."""
    is_nearest = operator_of(node) == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest"
    return (is_nearest or operator_of(node) == "MaxPool") and node.outputs[0].dtype != _T.UINT32


def _is_narrow(value: ir.Value | None) -> bool:
    return value is not None and value.dtype in _WIDER and isinstance(value.type, ir.TensorType)


def _regions(model: ir.Model) -> Iterator[tuple[list[ir.Value], list[ir.Node]]]:
    """Narrow tensors that must change together, with the nodes that make or read them."""
    seen: set[ir.Value | ir.Node | None] = {None}
    for start in [value for graph in model.graphs() for value in values_in(graph) if _is_narrow(value)]:
        if start in seen or start.is_initializer():
            continue
        seen.add(start)
        values, nodes = [start], list[ir.Node]()
        for value in values:
            for node in (value.producer(), *value.consumers()):
                if node and node not in seen:
                    seen.add(node)
                    nodes.append(node)
                    for other in (*node.inputs, *node.outputs):
                        if other and other not in seen and _is_narrow(other) and not other.is_initializer():
                            seen.add(other)
                            values.append(other)
        yield values, nodes


def _needs_and_allows_widening(main: ir.Graph, values: list[ir.Value], nodes: list[ir.Node]) -> bool:
    at_an_edge = [value for value in values if value.is_graph_input() or value.is_graph_output()]
    if len(at_an_edge) == len(values) and all(node.op_type == "Cast" for node in nodes):
        return False
    return all(value.graph is main for value in at_an_edge) and all(
        operator_of(node) in _MAY_OVERFLOW or operator_of(node) in _STAY_IN_RANGE or _picks_among_floats(node)
        for node in nodes
    )


def _follow_with(node: ir.Node, steps: list[tuple[str, int]]) -> None:
    """Applies each operator, with its constant, to the node's result."""
    result = node.outputs[0]
    assert node.graph is not None and result.dtype is not None
    readers, last, added = result.uses(), result, []
    for operator, number in steps:
        name = f"{result.name}/{operator.lower()}"
        constant = add_constant(node.graph, f"{name}/by", ir.tensor(np.array(number, result.dtype.numpy())))
        added.append(ir.node(operator, [last, constant], outputs=[ir.val(name, result.dtype, result.shape)]))
        last = added[-1].outputs[0]
    node.append(added)
    for reader, place in readers:
        reader.replace_input_with(place, last)


def _wrap_around(node: ir.Node, dtype: ir.DataType) -> None:
    least = int(np.iinfo(dtype.numpy()).min)
    modulo = ("Mod", 2**dtype.bitwidth)
    _follow_with(node, [("Sub", least), modulo, ("Add", least)] if least else [modulo])


def _compute_in_fp32(node: ir.Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    assert source is not None and result.dtype is not None
    before, after = cast(source, _T.FLOAT), cast(result, result.dtype)
    for reader, place in result.uses():
        if reader is not after:
            reader.replace_input_with(place, after.outputs[0])
    result.type = ir.TensorType(_T.FLOAT)
    node.replace_input_with(0, before.outputs[0])
    node.prepend(before)
    node.append(after)


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    wider = _WIDER[tensor.dtype]
    return files.derived(tensor, lambda array: array.astype(wider.numpy()), wider)


def _widen(main: ir.Graph, values: list[ir.Value], nodes: list[ir.Node], copies: dict[ir.Value, ir.Value]) -> None:
    narrow = {value: value.dtype for value in values if value.dtype}
    sources = {node: node.inputs[0].dtype for node in nodes if node.op_type == "Cast" and node.inputs[0]}
    for value, dtype in narrow.items():
        value.type = ir.TensorType(_WIDER[dtype])
        outer = ir.Value(type=ir.TensorType(dtype), shape=value.shape)
        if value.is_graph_input():
            interface.insert_after_input(main, value, ir.node("Cast", [outer], {"to": _WIDER[dtype]}))
        elif value.is_graph_output():
            interface.append_to_output(main, ir.node("Cast", [value], {"to": dtype}, outputs=[outer]))
    for node in nodes:
        for place, source in enumerate(node.inputs):
            if source and source.const_value is not None and _is_narrow(source):
                if source not in copies:
                    copies[source] = add_constant(main, f"{source.name}/wide", _widened(source.const_value))
                node.replace_input_with(place, copies[source])
        if (was := narrow.get(node.outputs[0])) is None:
            continue
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", _WIDER[was])
        elif node.op_type == "ConstantOfShape":
            node.attributes["value"] = ir.AttrTensor("value", _widened(node.attributes["value"].as_tensor()))
        if _picks_among_floats(node):
            _compute_in_fp32(node)
        elif node.op_type in _MAY_OVERFLOW and not holds_every(was, sources.get(node) or _T.UNDEFINED):
            _wrap_around(node, was)


def widen_integers(model: ir.Model) -> str | None:
    if model.opset_imports[""] < OLDEST_FOR_PASSES:
        return None
    regions = [region for region in _regions(model) if _needs_and_allows_widening(model.graph, *region)]
    copies: dict[ir.Value, ir.Value] = {}
    for values, nodes in regions:
        _widen(model.graph, values, nodes, copies)
    return f"{sum(len(values) for values, _ in regions)} tensors" if regions else None
