"""Puts new nodes into a graph."""

from typing import Any

import numpy as np
import onnx_ir as ir

from trtflow.graph.nodes import add_constant


class Writer:
    """Writes before a node, and names what it writes after that node."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self._node, self._graph, self._count = node, node.graph, 0

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{self._node.name}/{kind}_{self._count}"

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """A list among the inputs becomes a constant of sizes."""
        values = [self.constant(ir.tensor(np.array(x, np.int64))) if isinstance(x, list) else x for x in inputs]
        name = self._name(operator)
        self._node.prepend(node := ir.node(operator, values, attributes, outputs=[ir.Value(name=name)], name=name))
        node.metadata_props.update(self._node.metadata_props)
        return node.outputs[0]

    def constant(self, tensor: ir.TensorProtocol) -> ir.Value:
        return add_constant(self._graph, self._name("constant"), tensor)
