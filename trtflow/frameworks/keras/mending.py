"""Mends tf2onnx where it fails on ordinary Keras models."""

from typing import Any

import numpy as np
import onnx
from tf2onnx import optimizer, tf_loader, utils
from tf2onnx.handler import tf_op


class _Erfc:
    """Keras computes GELU with it, and ONNX has only Erf."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0]))
        one = graph.make_const(utils.make_name("one"), np.ones((), dtype))
        erf = graph.make_node("Erf", [node.input[0]], op_name_scope=node.name)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


class _Transposes(optimizer.TransposeOptimizer):  # type: ignore[misc]
    """A scalar added to a convolution, as in hard swish, ends the pass and leaves every Transpose in place."""

    def _add_handler(self, transpose: Any, node: Any) -> Any:
        if node.inputs[1].is_const() and node.inputs[1].get_tensor_value(as_list=False).ndim == 0:
            return self._handle_node_having_branches(transpose, node)
        return super()._add_handler(transpose, node)


class _Duplicates(optimizer.MergeDuplicatedNodesOptimizer):  # type: ignore[misc]
    """Of equal nodes it keeps the first, which is another one in every process unless they are sorted."""

    def _del_nodes_if_duplicated(self, nodes: list[Any], graph: Any) -> None:
        super()._del_nodes_if_duplicated(sorted(nodes, key=lambda node: node.name), graph)


def _optimize_without_xla(inputs: Any, outputs: Any, graph: Any, optimize: Any = tf_loader.tf_optimize) -> Any:
    """Keras marks a grouped convolution for XLA, and TensorFlow does not inline such a call."""
    functions = graph.library.function
    for holder in (*graph.node, *functions, *(node for function in functions for node in function.node_def)):
        for mark in ("_XlaMustCompile", "_noinline"):
            if mark in holder.attr:
                del holder.attr[mark]
    return optimize(inputs, outputs, graph)


def mend_tf2onnx() -> None:
    tf_loader.tf_optimize = _optimize_without_xla
    tf_op("Erfc")(_Erfc)
    optimizer._optimizers.update(optimize_transpose=_Transposes, merge_duplication=_Duplicates)
