"""Makes a linear layer behind a LayerNormalization one bare product, with no bias or factor after it.

A normalized row sums to 0. Shifted by a constant, it sums to a constant, which the weights can turn into the bias.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from trtflow.graph import files
from trtflow.graph.nodes import operator_of
from trtflow.graph.rows import places_of_rows, rank_of
from trtflow.graph.writing import Writer

_SHIFT = 0.5
"""A larger one adds to the rounding of the rows, and a smaller one to that of the weights."""


def _vector(value: ir.Value | None) -> NDArray[Any] | None:
    """A constant that is the same for every row."""
    if value is None or value.const_value is None or rank_of(value) not in (0, 1):
        return None
    return files.read(value.const_value).astype(np.float64)


def _before_bias(rows: ir.Value) -> tuple[ir.Value, NDArray[Any]]:
    if (adding := rows.producer()) and operator_of(adding) == "Add":
        for product, other in (adding.inputs, reversed(adding.inputs)):
            if product and product.shape == rows.shape and (bias := _vector(other)) is not None:
                return product, bias
    return rows, np.zeros(1)


def _like(new: ir.Value, old: ir.Value) -> ir.Value:
    new.type, new.shape = old.type, old.shape
    return new


class Projections:
    """Those of one normalization go on reading one tensor, so that TensorRT still makes them one product."""

    def __init__(self) -> None:
        self._shifted: dict[ir.Node, ir.Value] = {}

    def _shifted_rows(self, node: ir.Node, width: int) -> ir.Value:
        if node not in self._shifted:
            write, attributes = Writer(node), dict[str, Any](node.attributes)
            gain, shift = (write.constant(ir.tensor(np.full(width, each, np.float32))) for each in (1, _SHIFT))
            shifted = write("LayerNormalization", node.inputs[0], gain, shift, **attributes)
            self._shifted[node] = _like(shifted, node.outputs[0])
        return self._shifted[node]

    def bare(self, rows: ir.Value, factor: float = 1) -> ir.Value | None:
        """`rows` times `factor`. None unless `rows` come from such a layer."""
        product, bias = _before_bias(rows)
        if not (multiplying := product.producer()) or operator_of(multiplying) != "MatMul":
            return None
        normalized, matrix = multiplying.inputs
        node = normalized.producer() if normalized else None
        if not (node and operator_of(node) == "LayerNormalization" and places_of_rows(node) == [0]):
            return None
        # A matrix that layers share would be stored once for each.
        if not (matrix and matrix.const_value is not None and rank_of(matrix) == 2 and len(matrix.uses()) == 1):
            return None
        gain, offset = _vector(node.inputs[1]), _vector(node.inputs[2]) if any(node.inputs[2:]) else np.zeros(1)
        if gain is None or offset is None:
            return None
        width = matrix.const_value.shape.numpy()[0]

        def folded(weights: NDArray[Any]) -> NDArray[Any]:
            scaled, constant = gain.reshape(-1, 1) * weights, np.broadcast_to(offset, width) @ weights + bias
            return np.asarray(factor * (scaled - scaled.mean(0) + constant / (width * _SHIFT)), np.float32)

        write = Writer(multiplying)
        weights = write.constant(files.derived(matrix.const_value, folded))
        return _like(write("MatMul", self._shifted_rows(node, width), weights), rows)
