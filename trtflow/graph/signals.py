"""Gives an STFT's signal the third axis that ONNX requires, and that PyTorch's TorchScript exporter leaves out."""

import numpy as np
import onnx_ir as ir

from trtflow.graph.nodes import add_constant, operator_of
from trtflow.graph.normal_form import name_uniquely
from trtflow.graph.shapes import infer_shapes


def _flat_signal(model: ir.Model) -> tuple[ir.Node, ir.Value] | None:
    signals = ((node, node.inputs[0]) for node in model.graph.all_nodes() if operator_of(node) == "STFT")
    return next(((node, signal) for node, signal in signals if signal and len(signal.shape or ()) == 2), None)


def complete_signals(model: ir.Model) -> None:
    """Needs shapes. One at a time, since inference stops at such a node and so hides those behind it."""
    while found := _flat_signal(model):
        node, signal = found
        axis = add_constant(model.graph, f"{node.name}/axis", ir.tensor(np.array([2], np.int64)))
        completed = ir.node("Unsqueeze", [signal, axis], name=f"{node.name}/signal")
        node.prepend(completed)
        node.replace_input_with(0, completed.outputs[0])
        name_uniquely(model)
        infer_shapes(model)
