"""Puts the recipe's image preprocessing in front of the graph, which then takes pixels as uint8."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from trtflow.graph.interface import insert_after_input, to_channels_first, to_channels_last
from trtflow.graph.nodes import add_constant
from trtflow.signature import SOURCE_MODULE, Tensor

MODULE = "trtflow.preprocessing"
"""Stands as the source module of the nodes that this adds."""

Step = tuple[str, NDArray[Any]]
"""An operator, and its second operand with one value for all channels or one for each."""


@dataclass(frozen=True)
class Folding:
    floats: Tensor
    """The model's own input."""
    model_axis: int
    engine_axis: int
    """Where each has its channels: -3 or -1."""
    steps: list[Step]

    @property
    def pixels(self) -> Tensor:
        shape = list(self.floats.shape)
        channels = shape.pop(self.model_axis)
        shape.insert(self.engine_axis % 4, channels)
        return replace(self.floats, shape=tuple(shape), dtype="uint8", range=None)


def fold_preprocessing(model: ir.Model, folding: Folding) -> str:
    graph, pixels, axis = model.graph, folding.pixels, folding.engine_axis
    outer = ir.Value(type=ir.TensorType(ir.DataType.UINT8), shape=ir.Shape(pixels.shape))
    # TensorRT does nothing with uint8 but cast it, so even the Transpose works on floats.
    nodes = [ir.node("Cast", [outer], {"to": ir.DataType.FLOAT})]
    for operator, operand in folding.steps:
        attributes = {"axis": axis % 4} if operator == "Gather" else {}
        shaped = operand if attributes else np.reshape(operand, (-1, *[1] * (-1 - axis)))
        constant = add_constant(graph, f"{pixels.name}/{operator.lower()}/by", ir.tensor(shaped))
        nodes.append(ir.node(operator, [nodes[-1].outputs[0], constant], attributes))
    # Last, where it can merge with a Transpose that the model starts with.
    if axis != folding.model_axis:
        permutation = to_channels_first(4) if axis == -1 else to_channels_last(4)
        nodes.append(ir.node("Transpose", nodes[-1].outputs, {"perm": permutation}))
    for node in nodes:
        node.name = node.outputs[0].name = f"{pixels.name}/{node.op_type.lower()}"
        node.metadata_props[SOURCE_MODULE] = MODULE
    insert_after_input(graph, next(value for value in graph.inputs if value.name == pixels.name), *nodes)
    return f"`{pixels.name}` is uint8"
