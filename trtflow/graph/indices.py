"""Finds the values that an integer input may take, from the tables that it indexes."""

import dataclasses

import numpy as np
import onnx_ir as ir

from trtflow.graph.nodes import operator_of
from trtflow.signature import Tensor

_MOVES_VALUES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Split"}
_TAKES_ANY_VALUE = {"Shape", "Size", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax"}


def _rows_indexed(gather: ir.Node) -> int | None:
    table = gather.inputs[0]
    if table is None or not table.shape or not (table.dtype and table.dtype.is_floating_point()):
        return None
    rows = table.shape[gather.attributes.get_int("axis", 0)]
    return rows if isinstance(rows, int) else None


def _fewest_rows(ids: ir.Value) -> int | None:
    """None unless every use is understood: after `ids + offset`, say, a whole table's ids would be too large."""
    pending, tables = [ids], []
    while pending:
        for node, place in pending.pop().uses():
            operator = operator_of(node)
            cast_to = node.attributes.get_int("to") if operator == "Cast" else None
            keeps_values = operator in (*_MOVES_VALUES, "Gather") or cast_to in (ir.DataType.INT32, ir.DataType.INT64)
            if operator == "Gather" and place == 1 and (rows := _rows_indexed(node)):
                tables.append(rows)
            elif keeps_values and place == 0:
                pending += node.outputs
            elif operator not in _TAKES_ANY_VALUE and cast_to != ir.DataType.BOOL:
                return None
    return min(tables, default=None)


def with_rows(tensor: Tensor, rows: int | None) -> Tensor:
    """With the range of a table's ids, as far as its type holds them."""
    if not rows:
        return tensor
    is_integer = np.dtype(tensor.dtype).kind in "iu"
    return dataclasses.replace(tensor, range=(0, min(rows - 1, np.iinfo(tensor.dtype).max) if is_integer else rows - 1))


def with_index_range(tensor: Tensor, model: ir.Model) -> Tensor:
    """Generated ids then reach the whole of an embedding, and not only its first two rows."""
    if tensor.range or tensor.values or np.dtype(tensor.dtype).kind not in "iu":
        return tensor
    rows = next((_fewest_rows(value) for value in model.graph.inputs if value.name == tensor.name), None)
    return with_rows(tensor, rows)
