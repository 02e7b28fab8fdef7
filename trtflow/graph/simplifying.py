"""Those of onnxscript's rewrite rules that keep every result, and an exact form of one that does not.

Its default set drops `x + 1e-9` and `x * 1.000001`, splits an odd size at the wrong place, ignores the reduction
of a ScatterND, and fuses a batch normalization that is in training mode.
"""

import functools
from typing import Any

import onnx_ir as ir
from onnxscript import rewriter
from onnxscript.rewriter.rules import common
from onnxscript.rewriter.rules.common import _fuse_batchnorm as fuse

from trtflow.graph.nodes import add_constant, bypass, operator_of, scalar_constant, small_constant

_NEUTRAL = {"Mul": (1, (0, 1)), "Div": (1, (1,)), "Add": (0, (0, 1)), "Sub": (0, (1,))}
"""The operand that changes nothing, and the places where it may stand."""


def _remove_neutral_operand(node: ir.Node) -> None:
    neutral, places = _NEUTRAL[node.op_type]
    for place in places:
        constant, other = node.inputs[place], node.inputs[1 - place]
        if other and scalar_constant(constant, other) == neutral:
            bypass(node, other)
            return


def _undo_squeezed_vector(node: ir.Node) -> None:
    """PyTorch's exporter takes each size out of its vector with a Squeeze, and puts it back with a Reshape."""
    before = node.inputs[0].producer() if node.inputs[0] else None
    vector = before.inputs[0] if before and operator_of(before) == "Squeeze" else None
    if vector and len(vector.shape or ()) == 1 and small_constant(node.inputs[-1]) == [-1]:
        bypass(node, vector)


def _fix_reshape_target(node: ir.Node) -> None:
    """A target with at most one open size needs no computing."""
    target, shape = node.inputs[1] if len(node.inputs) > 1 else None, node.outputs[0].shape
    if target is None or target.const_value is not None or shape is None or node.graph is None:
        return
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if sizes.count(-1) <= 1 and 0 not in sizes:
        tensor = ir.tensor(sizes, ir.DataType.INT64)
        node.replace_input_with(1, add_constant(node.graph, f"{node.outputs[0].name}/shape", tensor))
        node.attributes.pop("allowzero", None)


def _shrink_window(node: ir.Node) -> None:
    """With `ceil_mode`, a huge window serves as a global pool, as in EfficientNet. TensorRT refuses it."""
    attributes, shape = node.attributes, node.inputs[0] and node.inputs[0].shape
    is_padded = any(attributes.get_ints("pads", ())) or attributes.get_string("auto_pad", "NOTSET") != "NOTSET"
    if not (shape and attributes.get_int("ceil_mode")) or is_padded or set(attributes.get_ints("dilations", ())) - {1}:
        return
    window, sizes = attributes.get_ints("kernel_shape", ()), shape[2:]
    axes = zip(sizes, window, attributes.get_ints("strides") or [1] * len(window), strict=True)
    if all(isinstance(size, int) and 0 <= extent - size < stride for size, extent, stride in axes):
        attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", [size for size in sizes if isinstance(size, int)])
        attributes.pop("strides", None)


def _batch_norm_rule(rule: Any) -> Any:
    class Mended(rule):  # type: ignore[misc]
        def check(self, context: Any, **matched: Any) -> Any:
            node = matched["batchnorm_out"].producer()
            is_training = node.attributes.get_int("training_mode") or len(node.outputs) > 1
            # The rule computes in the weights' own type, where FP16 can overflow.
            is_fp32 = all(value.dtype == ir.DataType.FLOAT for value in node.inputs)
            return is_fp32 and not is_training and super().check(context, **matched)

        def rewrite(self, op: Any, **matched: Any) -> Any:
            """Recipes and layer times know the result by the node that does the work, and not by the norm."""
            fused, product = super().rewrite(op, **matched), matched["inbound_out"].producer()
            fused.producer().name = product.name
            fused.producer().metadata_props.update(product.metadata_props)
            return fused

    return Mended().rule()


@functools.cache
def _rules() -> dict[str, list[Any]]:
    """By the operator that each ends in."""
    fusions = (fuse.FuseBatchNormIntoConv, fuse.FuseBatchNormIntoConvTranspose, fuse.FuseBatchNormIntoGemm)
    return {
        "BatchNormalization": [_batch_norm_rule(rule) for rule in fusions],
        "Reshape": [common.reshape_reshape_rule],
        "Slice": [common.collapse_slice_rule, common.collapse_slice2_rule],
        "Unsqueeze": [common.unsqueeze_unsqueeze_rule],
    }


def simplify(model: ir.Model) -> None:
    operators = set()
    for node in model.graph.all_nodes():
        operators.add(operator := operator_of(node))
        if operator in _NEUTRAL:
            _remove_neutral_operand(node)
        elif operator == "Reshape":
            _undo_squeezed_vector(node)
            _fix_reshape_target(node)
        elif operator in ("AveragePool", "MaxPool"):
            _shrink_window(node)
    if rules := [rule for operator, group in _rules().items() if operator in operators for rule in group]:
        rewriter.RewritePass(rules)(model)
