"""Decides which nodes compute in FP16 or BF16, and says why each of the others stays in FP32.

Arithmetic on shapes, positions and masks is left alone without a word: FP32 holds whole numbers exactly beyond
2048, and that work costs next to nothing.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

from trtflow.graph import files, preprocessing
from trtflow.graph.attention import product_names
from trtflow.graph.nodes import is_standard
from trtflow.precision.normalizations import normalization_nodes
from trtflow.precision.ranges import PRODUCTS
from trtflow.signature import SOURCE_MODULE

FP32 = ir.DataType.FLOAT
TAKE_ANY_TYPE = {"Cast", "Shape", "Size"}
_QUANTIZERS = {"QuantizeLinear", "DequantizeLinear"}
_ONLY_IN_FP32 = {"Celu", "MeanVarianceNormalization"}
_UNBUILDABLE = {
    ir.DataType.FLOAT16: _ONLY_IN_FP32,
    ir.DataType.BFLOAT16: _ONLY_IN_FP32
    | {"ConvTranspose", "GlobalLpPool", "GRU", "HardSwish", "LpNormalization", "LpPool", "Mish"},
}
"""ONNX has them in that type, but TensorRT-RTX 1.6.1 builds its node test cases only in FP32."""
_IN_A_SCAN = "TensorRT does not build a Scan whose body changes type"
_FP16_MAX = 65504.0
_SAFE_MAX = _FP16_MAX / 2
"""Leaves room for inputs beyond the measured ones."""
_SAFE_MIN = 2.0**-14
"""Below this, FP16 loses digits."""
_VANISHES = 2.0**-20


@dataclass(frozen=True)
class Lowered:
    """The positions of the inputs and outputs that change type."""

    inputs: frozenset[int]
    outputs: frozenset[int]


@dataclass
class Plan:
    lowered: dict[ir.Node, Lowered]
    kept: dict[ir.Node, str]


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type == ir.AttributeType.GRAPH]


@functools.cache
def _type_variables(operator: str, opset: int, low: ir.DataType) -> tuple[list[str | None], list[str]]:
    """The type variable of each input (None where it cannot be `low`) and of each output."""
    schema = onnx.defs.get_schema(operator, opset)
    inputs = [formal.type_str if f"tensor({low.name.lower()})" in formal.types else None for formal in schema.inputs]
    return inputs, [formal.type_str for formal in schema.outputs]


def _is_weight_matrix(value: ir.Value | None) -> bool:
    tensor = value.const_value if value else None
    return tensor is not None and tensor.dtype == FP32 and sum(size > 1 for size in tensor.shape.numpy()) > 1


def _is_preprocessing(node: ir.Node) -> bool:
    return node.metadata_props.get(SOURCE_MODULE) == preprocessing.MODULE


def _values_on_data(model: ir.Model) -> set[ir.Value]:
    found = {value for value in model.graph.inputs if value.dtype and value.dtype.is_floating_point()}
    found.update(value for node in model.graph if _is_preprocessing(node) for value in node.outputs)
    for node in model.graph.all_nodes():
        inner = subgraphs(node)
        reads_data = any(value in found or _is_weight_matrix(value) for value in node.inputs)
        if inner or (reads_data and node.op_type not in ("Shape", "Size")):
            found.update(node.outputs, *(graph.inputs for graph in inner))
    return found


def _lowering_of(node: ir.Node, opset: int, low: ir.DataType) -> Lowered | str:
    """Or why the node has none."""
    if not is_standard(node) or node.domain or any(v and v.name and not v.dtype for v in (*node.inputs, *node.outputs)):
        return "its types are unknown"
    if any(
        value and value.type and not isinstance(value.type, ir.TensorType) for value in (*node.inputs, *node.outputs)
    ):
        return "it works on a sequence"
    # A Cast between a product and its DequantizeLinear would stop TensorRT from fusing them.
    if {node.op_type, *(other.op_type for other in node.predecessors() if node.op_type in PRODUCTS)} & _QUANTIZERS:
        return "the model's file has quantized it already"
    if node.op_type in ("LSTM", "GRU", "RNN") and any(node.inputs[4:5]):
        return "TensorRT takes it with sequence lengths only in FP32"
    if node.op_type in _UNBUILDABLE[low]:
        return f"TensorRT does not build it in {low.name.lower()}"
    takes, gives = _type_variables(node.op_type, opset, low)
    inputs = {
        at: takes[min(at, len(takes) - 1)] for at, value in enumerate(node.inputs) if value and value.dtype == FP32
    }
    if not any(inputs.values()):
        return "the operator has no such form"
    outputs = [
        at
        for at, value in enumerate(node.outputs)
        if value.dtype == FP32 and gives[min(at, len(gives) - 1)] in inputs.values()
    ]
    return Lowered(frozenset(at for at, variable in inputs.items() if variable), frozenset(outputs))


def _touched(node: ir.Node, lowering: Lowered) -> list[ir.Value]:
    values = [
        *(node.inputs[at] for at in sorted(lowering.inputs)),
        *(node.outputs[at] for at in sorted(lowering.outputs)),
    ]
    return [value for value in values if value is not None]


def _largest_weight(value: ir.Value) -> float:
    assert value.const_value is not None
    array = files.read(value.const_value)
    largest = max(array.max(initial=0), -array.min(initial=0))
    return float(largest if np.isfinite(largest) else np.abs(array[np.isfinite(array)]).max(initial=0))


class _Fp16Range:
    def __init__(self, measured: Mapping[str, float]) -> None:
        self._measured, self._weight = measured, functools.cache(_largest_weight)

    def objections(self, values: list[ir.Value]) -> Iterator[str]:
        for value in values:
            if value.const_value is not None:
                # An epsilon of 1e-12 would become 0.
                if (largest := self._weight(value)) > _FP16_MAX or 0 < largest < _VANISHES:
                    yield f"a constant of {largest:.3g} lies outside FP16's range"
            elif (largest := self._measured.get(value.name or "", 0)) > _SAFE_MAX:
                yield f"`{value.name}` reaches {largest:.3g}, and FP16 ends at 65504"
            elif 0 < largest < _SAFE_MIN:
                yield f"`{value.name}` stays below {largest:.3g}, where FP16 loses digits"


def _regions(free: Mapping[ir.Node, Lowered]) -> Iterator[list[ir.Node]]:
    """Groups of these nodes that pass tensors to each other."""
    unseen = dict(free)
    while unseen:
        region = [unseen.popitem()[0]]
        for node in region:
            for other in (*node.predecessors(), *node.successors()):
                if unseen.pop(other, None):
                    region.append(other)
        yield region


def _count_casts(values: Collection[ir.Value], lowered: Mapping[ir.Node, Lowered], without: set[ir.Node]) -> int:
    def is_low(node: ir.Node | None, side: str, at: int | None) -> bool:
        return node is not None and node in lowered and node not in without and at in getattr(lowered[node], side)

    return sum(
        (made_low and value.is_graph_output())
        or any(is_low(node, "inputs", at) != made_low for node, at in value.uses() if node.op_type not in TAKE_ANY_TYPE)
        for value in values
        for made_low in [is_low(value.producer(), "outputs", value.index())]
    )


def _spare_casts(plan: Plan, excluded: set[ir.Node]) -> None:
    """Cheap nodes between kept ones stay in FP32 too, where that takes fewer casts."""
    free = {
        node: how
        for node, how in plan.lowered.items()
        if not (node.op_type in PRODUCTS or node in excluded or any(map(_is_weight_matrix, node.inputs)))
    }
    for region in _regions(free):
        neighbours = {other for node in region for other in (*node.predecessors(), *node.successors())}
        values = {value for node in region for value in _touched(node, free[node]) if value.const_value is None}
        saved = _count_casts(values, plan.lowered, set()) - _count_casts(values, plan.lowered, set(region))
        if saved > 0 and not neighbours.isdisjoint(plan.kept):
            for node in region:
                del plan.lowered[node]
                plan.kept[node] = "it lies between FP32 nodes, which saves casts"


def plan_lowering(
    model: ir.Model,
    low: ir.DataType,
    largest: Mapping[str, float],
    pinned: Mapping[ir.Node, str],
    excluded: set[ir.Node],
) -> Plan:
    """`pinned` nodes stay in FP32 for the given reason. `excluded` ones never do, if they can do otherwise."""
    on_data, fp16_range = _values_on_data(model), _Fp16Range(largest)
    statistics = normalization_nodes(model, on_data)
    scans = [node for node in model.graph.all_nodes() if node.op_type == "Scan"]
    scanned = {node for scan in scans for body in subgraphs(scan) for node in body.all_nodes()}
    plan = Plan({}, {})
    for node in model.graph.all_nodes():
        reads_floats = any(value and value.dtype == FP32 for value in node.inputs)
        if not reads_floats or on_data.isdisjoint(node.outputs) or node.op_type in TAKE_ANY_TYPE or subgraphs(node):
            continue
        # In FP32 it gives the model the very values that it got without folding.
        if _is_preprocessing(node):
            continue
        lowering = _IN_A_SCAN if node in scanned else _lowering_of(node, model.opset_imports[""], low)
        if isinstance(lowering, str):
            plan.kept[node] = lowering
            continue
        reason = pinned.get(node) or ("it computes a normalization's statistics" if node in statistics else None)
        if low == ir.DataType.FLOAT16:
            scores = [ir.val(product_names(node)[0])] if node.op_type == "Attention" else []
            reason = reason or next(fp16_range.objections([*_touched(node, lowering), *scores]), None)
        if reason and node not in excluded:
            plan.kept[node] = reason
        else:
            plan.lowered[node] = lowering
    _spare_casts(plan, excluded)
    return plan
