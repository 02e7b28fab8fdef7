"""A model's first convolution sees too few channels to fill a Tensor Core. These give it more."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from trtflow.graph import files
from trtflow.graph.nodes import bypass, operator_of
from trtflow.graph.writing import Writer

_FEW_CHANNELS = 4
_FIRST_OPSET = 11
"""In which Pad takes its sizes as an input."""


@dataclass(frozen=True)
class _Convolution:
    node: ir.Node
    weights: ir.TensorProtocol
    channels: int
    image: NDArray[np.int64]
    kernel: NDArray[np.int64]
    strides: NDArray[np.int64]
    pads: NDArray[np.int64]
    """A row for the start of each axis, and one for its end."""


def _first_convolutions(model: ir.Model) -> Iterator[_Convolution]:
    for node in list(model.graph) if model.opset_imports[""] >= _FIRST_OPSET else ():
        if operator_of(node) != "Conv" or not (source := node.inputs[0]) or source.dtype != ir.DataType.FLOAT:
            continue
        given, sizes = node.attributes, list(source.shape or ())[1:]
        weights = node.inputs[1].const_value if node.inputs[1] else None
        is_plain = given.get_int("group", 1) == 1 and set(given.get_ints("dilations") or [1]) == {1}
        is_plain &= given.get_string("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        if weights is not None and is_plain and len(sizes) == 3 and all(isinstance(size, int) for size in sizes):
            (channels, *image), kernel = np.array(sizes).tolist(), np.array(weights.shape.numpy()[2:])
            strides, pads = np.array(given.get_ints("strides") or [1, 1]), given.get_ints("pads") or [0] * 4
            if channels <= _FEW_CHANNELS and not (image % strides).any():
                yield _Convolution(node, weights, channels, np.array(image), kernel, strides, np.reshape(pads, (2, 2)))


def _fold_stride(found: _Convolution) -> bool:
    node, write, before = found.node, Writer(found.node), found.pads[0]
    # The kernel gets zeros so that it starts and ends between blocks of 2x2 pixels.
    lead = before % 2
    kernel = (found.kernel + lead + 1) // 2
    result = (found.image + found.pads.sum(0) - found.kernel) // 2 + 1
    start = (before + lead) // 2
    end = result - 1 + kernel - found.image // 2 - start
    if (end < 0).any():
        return False
    more = _FEW_CHANNELS - found.channels
    zeros = [(0, 0), (0, more), *zip(lead, 2 * kernel - lead - found.kernel, strict=True)]
    shape = [found.weights.shape.numpy()[0], 4 * _FEW_CHANNELS, *kernel.tolist()]

    def in_blocks(weights: NDArray[Any]) -> NDArray[Any]:
        blocks = np.pad(weights, zeros).reshape(-1, _FEW_CHANNELS, kernel[0], 2, kernel[1], 2)
        return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(shape)

    padded = write("Pad", node.inputs[0], [0, 0, 0, 0, 0, more, 0, 0]) if more else node.inputs[0]
    node.replace_input_with(0, write("SpaceToDepth", padded, blocksize=2))
    node.replace_input_with(1, write.constant(files.derived(found.weights, in_blocks, shape=shape)))
    node.attributes.clear()
    node.attributes["pads"] = ir.AttrInt64s("pads", [*start.tolist(), *end.tolist()])
    return True


def fold_stem(model: ir.Model) -> int:
    """A stride of 2 becomes a stride of 1 over blocks of 2x2 pixels, as 16 channels."""
    found = [each for each in _first_convolutions(model) if (each.strides == 2).all() and (each.kernel > 2).all()]
    return sum(map(_fold_stride, found))


def _multiply(found: _Convolution) -> None:
    node, write = found.node, Writer(found.node)
    (rows, columns), (height, width) = (found.image // found.kernel).tolist(), found.kernel.tolist()
    features, pixels = found.weights.shape.numpy()[0], found.channels * height * width
    cut = write("Reshape", node.inputs[0], [0, found.channels, rows, height, columns, width])
    patches = write("Reshape", write("Transpose", cut, perm=[0, 2, 4, 1, 3, 5]), [0, rows * columns, pixels])
    matrix = files.derived(found.weights, lambda array: array.reshape(features, -1).T, shape=[pixels, features])
    tokens = write("MatMul", patches, write.constant(matrix))
    if any(node.inputs[2:]):
        tokens = write("Add", tokens, node.inputs[2])
    bypass(node, write("Reshape", write("Transpose", tokens, perm=[0, 2, 1]), [0, features, rows, columns]))


def multiply_patches(model: ir.Model) -> int:
    """A convolution whose patches lie side by side becomes one product."""
    found = [c for c in _first_convolutions(model) if (c.strides == c.kernel).all() and c.kernel.min() > 1]
    found = [each for each in found if not each.pads.any()]
    for each in found:
        _multiply(each)
    return len(found)
