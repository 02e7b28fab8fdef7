"""Turns a transformer's rows from [batch, sequence, width] to [sequence, batch, width].

TensorRT's attention kernel takes batch and heads as one axis. In this order they are neighbours, so that queries, keys,
values and the result need no copying. A bias or a factor on any of the three would have all three copied.
"""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from trtflow.graph import files
from trtflow.graph.nodes import bypass, operator_of
from trtflow.graph.rewrites.projections import Projections
from trtflow.graph.rows import is_same_size, region_around
from trtflow.graph.writing import Writer

_FLIP, _HEADS_FIRST = [1, 0, 2], [0, 2, 1, 3]
_DEEPEST_MASK = 12
_ONLY_MOVE = {"Cast", "Expand", "Reshape", "Unsqueeze", "Slice"}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class _Attention:
    node: ir.Node
    query: ir.Value
    key: ir.Value
    value: ir.Value
    joining: ir.Node
    """The Reshape that joins the heads again."""
    scale: float


def _bounds(mask: ir.Value | None, depth: int = _DEEPEST_MASK) -> list[float]:
    """Numbers between which its values lie. An integer input is taken for a mask of 0 and 1."""
    if mask is None or mask.dtype is None or not depth:
        return [math.inf]
    if mask.const_value is not None and mask.const_value.size:
        return [float((array := files.read(mask.const_value)).min()), float(array.max())]
    if not mask.dtype.is_floating_point():
        return [0, 1]
    if (node := mask.producer()) is None or mask.dtype != ir.DataType.FLOAT:
        return [math.inf]
    if node.op_type in _ONLY_MOVE:
        return _bounds(node.inputs[0], depth - 1)
    if node.op_type not in ("Where", "Add", "Sub", "Mul"):
        return [math.inf]
    left, right = (_bounds(source, depth - 1) for source in node.inputs[-2:])
    if node.op_type == "Where":
        return left + right
    found = [getattr(operator, node.op_type.lower())(one, other) for one in left for other in right]
    return [min(found), max(found)] if all(map(math.isfinite, found)) else [math.inf]


def _is_finite(mask: ir.Value) -> bool:
    """Attention gives zeros for a row of -inf, and a Softmax gives NaN."""
    return all(abs(bound) <= _LARGEST_FLOAT for bound in _bounds(mask))


def _moves_heads(node: ir.Node | None) -> bool:
    return bool(
        node and operator_of(node) == "Transpose" and list(node.attributes.get_ints("perm") or ()) == _HEADS_FIRST
    )


def _only_splits_heads(rows: ir.Value | None, heads: ir.Value | None) -> bool:
    if not (rows and rows.shape and len(rows.shape) == 3 and heads and heads.shape and len(heads.shape) == 4):
        return False
    is_static = all(isinstance(size, int) for size in heads.shape[2:])
    return is_static and all(map(is_same_size, rows.shape[:2], heads.shape[:2]))


def _rows_before(heads: ir.Value | None) -> ir.Value | None:
    moving = heads.producer() if heads else None
    split = moving.inputs[0] if moving and _moves_heads(moving) else None
    splitting = split.producer() if split else None
    is_split = splitting and operator_of(splitting) == "Reshape" and _only_splits_heads(splitting.inputs[0], split)
    return splitting.inputs[0] if splitting and is_split else None


def _only_reader(value: ir.Value) -> ir.Node | None:
    return value.consumers()[0] if len(value.uses()) == 1 and not value.is_graph_output() else None


def _match(node: ir.Node) -> _Attention | None:
    if operator_of(node) != "Attention" or len(node.outputs) > 1 or any(node.inputs[4:]):
        return None
    given = {name for name, attribute in node.attributes.items() if attribute.value}
    mask = node.inputs[3] if len(node.inputs) > 3 else None
    if given != {"scale"} or (mask and not (mask.dtype == ir.DataType.FLOAT and _is_finite(mask))):
        return None
    query, key, value = map(_rows_before, node.inputs[:3])
    moving = _only_reader(node.outputs[0])
    joining = _only_reader(moving.outputs[0]) if moving and _moves_heads(moving) else None
    if not (query and key and value and joining and operator_of(joining) == "Reshape"):
        return None
    heads = {(each.shape[1], each.shape[3]) for each in node.inputs[:3] if each and each.shape}
    is_plain = len(heads) == 1 and query.dtype == ir.DataType.FLOAT
    is_joined = _only_splits_heads(joining.outputs[0], joining.inputs[0])
    scale = node.attributes["scale"].as_float()
    return _Attention(node, query, key, value, joining, scale) if is_plain and is_joined else None


def _with_bare_products(found: _Attention, projections: Projections) -> _Attention:
    if query := projections.bare(found.query, found.scale):
        found = replace(found, query=query, scale=1)
    key, value = (projections.bare(rows) or rows for rows in (found.key, found.value))
    return replace(found, key=key, value=value)


def _write_out(found: _Attention) -> None:
    node, write = found.node, Writer(found.node)
    assert node.inputs[0] and node.inputs[0].shape
    heads, size = ir.Shape(node.inputs[0].shape[1::2]).numpy()

    def by_head(rows: ir.Value, order: list[int]) -> ir.Value:
        return write("Transpose", write("Reshape", rows, [0, -1, size]), perm=order)

    query, key, value = (write("Transpose", rows, perm=_FLIP) for rows in (found.query, found.key, found.value))
    query = write("Mul", query, write.constant(ir.tensor(np.float32(found.scale))))
    scores = write("MatMul", by_head(query, _FLIP), by_head(key, [1, 2, 0]))
    if any(node.inputs[3:]):
        shape = write("Shape", scores)
        apart = write("Concat", [-1, heads], write("Slice", shape, [1], [3]), axis=0)
        masked = write("Add", write("Reshape", scores, apart), node.inputs[3])
        weights = write("Reshape", write("Softmax", masked, axis=-1), shape)
    else:
        weights = write("Softmax", scores, axis=-1)
    result = write("Transpose", write("MatMul", weights, by_head(value, _FLIP)), perm=_FLIP)
    joined = write("Reshape", result, [0, -1, heads * size])
    bypass(found.joining, write("Transpose", joined, perm=_FLIP))


def _flip(node: ir.Node, places: list[int]) -> None:
    """Between two flipped nodes, the Transposes cancel."""
    write, old = Writer(node), node.outputs[0]
    for place in places:
        node.replace_input_with(place, write("Transpose", node.inputs[place], perm=_FLIP))
    new = write.take_over("flipped", ir.Shape([old.shape[at] for at in _FLIP]) if old.shape else None)
    write("Transpose", old, perm=_FLIP, into=new)


def put_sequence_first(model: ir.Model) -> int:
    projections = Projections()
    matches = [_with_bare_products(each, projections) for each in list(filter(None, map(_match, model.graph)))]
    seeds = [rows for each in matches for rows in (each.query, each.key, each.value, each.joining.outputs[0])]
    region = region_around(seeds, model.graph)
    for each in matches:
        _write_out(each)
    for node, places in region.items():
        _flip(node, places)
    return len(matches)
