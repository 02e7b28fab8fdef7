"""GELU by its tanh formula, which is at most 0.0005 off. GPUs have an instruction for tanh, and none for erf."""

import onnx_ir as ir

from trtflow.graph.nodes import operator_of


def approximate_gelu(model: ir.Model) -> int:
    found = [node for node in model.graph.all_nodes() if operator_of(node) == "Gelu"]
    exact = [node for node in found if node.attributes.get_string("approximate") != "tanh"]
    for node in exact:
        node.attributes["approximate"] = ir.AttrString("approximate", "tanh")
    return len(exact)
