"""Time per layer, with the ONNX nodes and source modules that each was made from."""

import statistics
from pathlib import Path

import onnx

from trtflow.engine.kernel_names import kernel_names
from trtflow.engine.profiling import time_layers
from trtflow.measure.layer_facts import Node, describe_layer, kernels_of
from trtflow.measure.subject import Subject
from trtflow.measure.timing import distribution
from trtflow.signature import SOURCE_MODULE, Json

_RUNS = 20


def _nodes_in(graph: onnx.GraphProto) -> dict[str, Node]:
    nodes = {}
    for node in graph.node:
        module = next((entry.value for entry in node.metadata_props if entry.key == SOURCE_MODULE), None)
        nodes[node.name] = Node(node.op_type, module)
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            nodes |= _nodes_in(attribute.g)
    return nodes


def nodes_of(graph: Path) -> dict[str, Node]:
    # Not through trtflow.graph, whose imports take longer than the probe.
    return _nodes_in(onnx.load(graph, format="protobuf", load_external_data=False).graph)


def probe(subject: Subject) -> Json:
    sizes = subject.shapes[0]
    inputs, nodes = subject.inputs_at(sizes), nodes_of(subject.files["graph"][0]) if subject.files.get("graph") else {}
    with subject.open() as engine:
        launched = kernel_names(engine, inputs)
        whole = distribution(engine.time_on_gpu(inputs, _RUNS))
        seconds, inspected = time_layers(engine, inputs, _RUNS)
        subject.conditions.note()
    if not seconds:
        return {"skipped": "TensorRT reports no layer times for this plan"}
    details = {layer.get("Name"): layer for layer in inspected}
    in_order = [details.get(name, {"Name": name}) for name in seconds]
    layers = [
        describe_layer(layer, kernel, nodes)
        | {"ms": statistics.median(times) * 1e3, "range_ms": [min(times) * 1e3, max(times) * 1e3]}
        for layer, kernel, times in zip(in_order, kernels_of(in_order, launched), seconds.values(), strict=True)
    ]
    return {"sizes": sizes, "gpu_ms": whole, "layers": sorted(layers, key=lambda layer: -layer["ms"])}
