"""Drops attention masks that mask nothing, which exporters leave in models that take no mask."""

import onnx_ir as ir

from trtflow.graph.nodes import bypass, operator_of
from trtflow.graph.rows import is_same_size

_DEEPEST = 4
_LARGEST_LOOKED_AT = 2**12


def _only_value(value: ir.Value | None, depth: int = _DEEPEST) -> float | None:
    """The number that all its elements hold, whatever its sizes."""
    if value is not None and (tensor := value.const_value) is not None:
        numbers = set(tensor.numpy().ravel().tolist()) if tensor.size <= _LARGEST_LOOKED_AT else ()
        return next(iter(numbers)) if len(numbers) == 1 else None
    node = value.producer() if value and depth else None
    if node and operator_of(node) == "Expand":
        return _only_value(node.inputs[0], depth - 1)
    if node and operator_of(node) == "Where" and (condition := _only_value(node.inputs[0], depth - 1)) is not None:
        return _only_value(node.inputs[1 if condition else 2], depth - 1)
    return None


def _fits_into(mask: ir.Value, scores: ir.Value) -> bool:
    """Exporters often lose the batch size of the scores, which is at least that of each of their factors."""
    if mask.shape is None or scores.shape is None or len(mask.shape) > len(scores.shape):
        return False
    product = scores.producer()
    factors = [f.shape for f in product.inputs if f and f.shape] if product and operator_of(product) == "MatMul" else []

    if len(factors) < 2 or min(map(len, factors)) < 2:
        factors = []

    def known_sizes(axis: int) -> list[int | ir.SymbolicDim]:
        shapes = [scores.shape, *(factors if axis < -2 else ())]
        return [shape[axis] for shape in shapes if shape and len(shape) >= -axis]

    return all(
        size == 1 or any(is_same_size(size, other) for other in known_sizes(axis))
        for axis, size in enumerate(mask.shape, -len(mask.shape))
    )


def drop_idle_masks(model: ir.Model) -> None:
    for softmax in model.graph:
        node = softmax.inputs[0].producer() if operator_of(softmax) == "Softmax" and softmax.inputs[0] else None
        if node and operator_of(node) == "Add":
            for scores, mask in (node.inputs, reversed(node.inputs)):
                if scores and mask and _only_value(mask) == 0 and _fits_into(mask, scores):
                    bypass(node, scores)
                    break
