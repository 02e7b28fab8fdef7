"""Hands linear layers, and the row-wise nodes around them, their rows as one matrix.

TensorRT-RTX joins an activation to a product only where the rows have at most two axes, and it has quicker kernels
for 256 rows than for fewer.
"""

from collections.abc import Iterator

import onnx_ir as ir

from trtflow.graph.nodes import operator_of
from trtflow.graph.rows import is_same_size, places_of_rows, rank_of, region_around
from trtflow.graph.writing import Writer

_FEWEST_ROWS = 256
_FIRST_OPSET = 14
"""In which Reshape can take a size of 0."""


def _width(value: ir.Value | None) -> int:
    """0 where it is not fixed."""
    return size if value and value.shape and isinstance(size := value.shape[-1], int) else 0


def _places_of_equal_rows(node: ir.Node) -> list[int]:
    """Empty where one input's rows are repeated to fit another's."""
    places = places_of_rows(node)
    sources = list(dict.fromkeys(node.inputs[place] for place in places))
    if not all(map(_width, (*sources, *node.outputs))):
        return []
    shapes = [source.shape[:-1] for source in sources if source and source.shape]
    return places if all(all(map(is_same_size, shapes[0], shape)) for shape in shapes[1:]) else []


def _regions(model: ir.Model, least_rank: int) -> Iterator[dict[ir.Node, list[int]]]:
    """Each in the graph's order."""
    order, seen = {node: at for at, node in enumerate(model.graph)}, set[ir.Node]()
    for node in order if model.opset_imports[""] >= _FIRST_OPSET else ():
        is_linear = operator_of(node) == "MatMul" and node not in seen and _places_of_equal_rows(node)
        if is_linear and (rank_of(node.outputs[0]) or 0) >= least_rank:
            seen.update(region := region_around([node.outputs[0]], model.graph, _places_of_equal_rows))
            yield {member: region[member] for member in sorted(region, key=order.__getitem__)}


def _missing_rows(write: Writer, node: ir.Node, sizes: ir.Value, count: ir.Value) -> ir.Value:
    """Only at batch 1: of a larger one, TensorRT-RTX's compiler cannot hand attention a part of the rows."""
    assert node.graph is not None
    batches = [write("Slice", write("Shape", value), [0], [1]) for value in node.graph.inputs[:1]]
    is_single = write("Equal", write("ReduceProd", write("Concat", write("ReduceMin", sizes), *batches, axis=0)), [1])
    return write("Where", is_single, write("Max", write("Sub", [_FEWEST_ROWS], count), [0]), [0])


def _flatten(region: dict[ir.Node, list[int]], is_padded: bool) -> None:
    first, matrices = next(iter(region)), dict[ir.Value | None, ir.Value]()
    writers = {node: Writer(node) for node in region}
    write = writers[first]
    sizes = write("Slice", write("Shape", first.inputs[region[first][0]]), [0], [-1])
    count = write("ReduceProd", sizes)
    pads = write("Concat", [0, 0], _missing_rows(write, first, sizes, count), [0], axis=0)

    def as_matrix(rows: ir.Value | None, write: Writer) -> ir.Value:
        if rows and rows not in matrices:
            matrix = write("Reshape", rows, [-1, _width(rows)])
            matrix = matrices[rows] = write("Pad", matrix, pads, mode="edge") if is_padded else matrix
            matrix.type, matrix.shape = rows.type, ir.Shape([None, _width(rows)])
        return matrices[rows]

    for node, write in writers.items():
        for place in region[node]:
            node.replace_input_with(place, as_matrix(node.inputs[place], write))
        matrix, width = node.outputs[0], _width(node.outputs[0])
        rows = write.take_over("flat", ir.Shape([None, width]))
        unpadded = write("Slice", matrix, [0], count, [0]) if is_padded else matrix
        write("Reshape", unpadded, write("Concat", sizes, [width], axis=0), allowzero=1, into=rows)
        matrices[rows] = matrix


def _flatten_all(model: ir.Model, least_rank: int, is_padded: bool) -> int:
    regions = list(_regions(model, least_rank))
    for region in regions:
        _flatten(region, is_padded)
    return len(regions)


def flatten_rows(model: ir.Model) -> int:
    return _flatten_all(model, least_rank=4, is_padded=False)


def pad_rows(model: ir.Model) -> int:
    """At batch 1, copies of the last row fill a short matrix. Zeros would spoil the ranges that are measured."""
    return _flatten_all(model, least_rank=3, is_padded=True)
