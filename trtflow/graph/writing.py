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
        self._last_after: ir.Node | None = None

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"{self._node.name}/{kind}_{self._count}"

    def __call__(self, operator: str, *inputs: Any, into: ir.Value | None = None, **attributes: Any) -> ir.Value:
        """A list among the inputs becomes a constant of sizes."""
        values = [self.constant(ir.tensor(np.array(x, np.int64))) if isinstance(x, list) else x for x in inputs]
        name = self._name(operator)
        node = ir.node(operator, values, attributes, outputs=[into or ir.Value(name=name)], name=name)
        if self._last_after:
            self._last_after.append(node)
            self._last_after = node
        else:
            self._node.prepend(node)
        node.metadata_props.update(self._node.metadata_props)
        return node.outputs[0]

    def take_over(self, kind: str, shape: ir.Shape | None) -> ir.Value:
        """For a node that now gives its result in another `shape`. From here on this writes after the node.

        Returns the value that has taken the result's name and readers, to be written `into`.
        """
        old = self._node.outputs[0]
        new = ir.val(old.name, old.dtype, old.shape)
        old.name, old.shape, self._last_after = f"{old.name}/{kind}", shape, self._node
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        return new

    def constant(self, tensor: ir.TensorProtocol) -> ir.Value:
        return add_constant(self._graph, self._name("constant"), tensor)
