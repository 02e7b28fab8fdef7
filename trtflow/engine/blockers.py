"""Why TensorRT refused a graph, in terms of its ONNX nodes and their source modules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtflow.engine import backends
from trtflow.errors import some_of
from trtflow.signature import SOURCE_MODULE
from trtflow.units import format_bytes

if TYPE_CHECKING:
    import onnx_ir as ir

_MOST_LISTED = 30
_NOT_IMPLEMENTED = "has no implementation and no plugin"
_MEANS_NOT_IMPLEMENTED = r"^false$|Op type \S+ is not supported|plugin (creator .*)?(was )?not found|No importer"
_BLAMES_THE_WORKSPACE = r"insuf+icient (workspace|memory)|exceeds mem|workspace (size|limit)|OutOfMemory \(Requested"
_BLAMES_THE_COMPILER = r"could not find any implementation|no tactics to implement|has no runners|MyelinCheckException"
_FOR_ONNX_RUNTIME = ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "QLinearConv", "QLinearMatMul")
_START_UNQUANTIZED = "start from the unquantized model, and set build.precision to int8"
_ADVICE = {
    "Antialiasing": "resize without antialias, or before the engine",
    "unsupported input type of INT": "cast its inputs to float32",
    "zero point": _START_UNQUANTIZED,
    "input has type Int32": _START_UNQUANTIZED,
    "UINT8": "cast to float32 or int32 before this node",
}
"""By what the parser says."""
_LAST_WAY_OUT = {
    "tensorrt": "add a plugin with build.plugins",
    "rtx": "use build.backend: tensorrt, which has NonZero and NonMaxSuppression and takes build.plugins",
}


def _load(graph: Path) -> ir.Model:
    import onnx_ir as ir

    return ir.load(graph, format="protobuf")


def _describe(node: ir.Node) -> str:
    module = node.metadata_props.get(SOURCE_MODULE)
    return f"{node.name} (in {module})" if module else str(node.name)


def _errors(parser: Any) -> Iterator[tuple[str, str]]:
    """Each error's node, and its reason without the C++ around it."""
    for error in map(parser.get_error, range(parser.num_errors)):
        text = " ".join(error.desc().split())
        if re.search(_MEANS_NOT_IMPLEMENTED, text, re.IGNORECASE):
            yield error.node_name(), _NOT_IMPLEMENTED
        elif quoted := re.search(r'&& "(.+)"', text) or re.search(r"Usage Error \(.*?: (.+?)\. In \w+ at ", text):
            yield error.node_name(), quoted[1]
        else:
            yield error.node_name(), re.sub(r"^Assertion failed: .*?: ", "", text)[:400]


def _is_fully_known(value: ir.Value) -> bool:
    sizes = value.shape
    return bool(value.type) and sizes is not None and all(isinstance(size, int) or size.value for size in sizes)


def _kind(node: ir.Node) -> str:
    """What the parser's answer can depend on."""
    inputs = [
        value and (value.type, value.shape, tensor and (tensor.size > 16 or tensor.tobytes()))
        for value in node.inputs
        for tensor in [value and value.const_value]
    ]
    return repr((node.op_identifier(), list(node.attributes.values()), inputs, len(node.outputs)))


def _alone(node: ir.Node, model: ir.Model) -> bytes:
    """A model of this one node."""
    import onnx_ir as ir

    copies = {
        value: ir.val(f"input{index}", value.dtype or ir.DataType.FLOAT, value.shape, const_value=value.const_value)
        for index, value in enumerate(node.inputs)
        if value
    }
    results = [ir.val(value.name and f"output{index}", value.dtype) for index, value in enumerate(node.outputs)]
    inputs = [value and copies[value] for value in node.inputs]
    graph = ir.Graph(
        [value for value in copies.values() if value.const_value is None],
        [value for value in results if value.name],
        nodes=[ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=results, name="probe")],
        initializers=[value for value in copies.values() if value.const_value is not None],
        opset_imports=model.opset_imports,
    )
    for value in graph.initializers.values():
        assert value.const_value is not None
        value.const_value = ir.Tensor(value.const_value.numpy(), value.const_value.dtype)
    return bytes(ir.to_proto(ir.Model(graph, ir_version=model.ir_version)).SerializeToString())


def _refused_alone(model: ir.Model, trt: Any) -> Iterator[tuple[ir.Node, str]]:
    """The parser stops early, so each kind of node is also put to it on its own."""
    import onnx_ir as ir

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder, answers = trt.Builder(logger), dict[str, list[str]]()
    for node in model.graph.all_nodes():
        if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            continue
        if (kind := _kind(node)) not in answers:
            network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
            parser = trt.OnnxParser(network, logger)
            parser.parse(_alone(node, model))
            answers[kind] = [reason for name, reason in _errors(parser) if name == "probe"]
        # In the whole graph TensorRT may know sizes that ONNX does not, and then has no complaint.
        is_fair = all(_is_fully_known(value) for value in node.inputs if value)
        yield from ((node, reason) for reason in answers[kind] if is_fair or reason == _NOT_IMPLEMENTED)


def explain_parser_failure(graph: Path, parser: Any, backend: str) -> str:
    """Every blocker at once: the parser's own errors, and those that it stopped short of."""
    model = _load(graph)
    nodes = {node.name: node for node in model.graph.all_nodes()}
    errors = list(_errors(parser))
    refused = {nodes[name]: reason for name, reason in errors if name in nodes}
    refused |= dict(_refused_alone(model, backends.load(backend)))
    places: dict[tuple[str, str], list[str]] = {}
    for node in filter(refused.__contains__, nodes.values()):
        operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        places.setdefault((operator, refused[node]), []).append(_describe(node))
    lines = [f"  {reason}" for name, reason in errors if name not in nodes]
    for (operator, reason), where in list(places.items())[:_MOST_LISTED]:
        lines += [f"  {operator}: {reason}", f"    at {some_of(where, 4)}"]
        lines += [f"    {advice}" for sign, advice in _ADVICE.items() if sign in reason][:1]
    if len(places) > _MOST_LISTED:
        lines.append(f"  and {len(places) - _MOST_LISTED} more kinds")
    if any(node.domain.startswith("com.microsoft") or node.op_type in _FOR_ONNX_RUNTIME for node in refused):
        lines.append("This file was optimized or quantized for ONNX Runtime. Start from the one that it was made from.")
    return "\n".join(
        [
            f"{backends.TITLES[backend]} cannot take this graph:",
            *lines,
            "Ways out: write that module with other operators, replace the nodes in cleanup.edit, "
            f"leave them out with cleanup.cut, or {_LAST_WAY_OUT[backend]}.",
        ]
    )


def found_no_implementation(log: str) -> bool:
    return bool(re.search(f"{_BLAMES_THE_WORKSPACE}|{_BLAMES_THE_COMPILER}", log, re.IGNORECASE))


def found_no_kernel(log: str) -> bool:
    return found_no_implementation(log) and not re.search(_BLAMES_THE_WORKSPACE, log, re.IGNORECASE)


def _nodes_named_in(log: str, graph: Path) -> list[str]:
    """TensorRT writes `first + second` for fused nodes, and `{ForeignNode[first...last]}` for a compiled stretch."""
    nodes = list(_load(graph).graph.all_nodes())
    places = {node.name: place for place, node in enumerate(nodes)}
    named: set[int] = set()
    for first, last in re.findall(r"ForeignNode\[(.+?)\.\.\.(.+?)\]}", log):
        ends = [[places[word] for word in end.split() if word in places] for end in (first, last)]
        if all(ends):
            named.update(range(min(ends[0]), max(ends[1]) + 1))
    for mention in re.findall(r"for node (.+)|ForeignNode\[(.+?)\]}", log):
        words = re.split(r"[\s\[\]{}(),+]|\.\.\.|\.(?=[\s)]|$)", " ".join(mention))
        named.update(places[word] for word in words if word in places)
    return [_describe(nodes[place]) for place in sorted(named)]


def explain_no_implementation(graph: Path, log: str, workspace: int | None) -> str:
    named = _nodes_named_in(log, graph)
    where = f" for {some_of(named)}" if named else ""
    unnamed = "" if named else "TensorRT names no node; cleanup.cut can narrow it down. "
    if re.search(_BLAMES_THE_WORKSPACE, log, re.IGNORECASE):
        if workspace is None:
            cause = f"the GPU's memory is too small{where}. Lower the profiles' max sizes."
        else:
            cause = (
                f"the workspace ({format_bytes(workspace)}) is too small{where}. Raise build.workspace, or lower the "
                "profiles' max sizes."
            )
        return f"{cause} TensorRT says:"
    return (
        f"TensorRT's compiler found no kernel{where}, and does not blame the workspace. {unnamed}Try another "
        "precision, a lower build.optimization_level or another TensorRT version. It says:"
    )
