"""Picks a token before the work on it, not after. A classifier then skips most of its last layer for the others."""

import onnx_ir as ir

from trtflow.graph.nodes import bypass, operator_of, small_constant
from trtflow.graph.rows import is_same_size, places_of_rows, rank_of
from trtflow.graph.writing import Writer


def _pick(reader: ir.Node, place: int) -> tuple[int, float] | None:
    """The axis and the index, for a Gather of one constant index."""
    if operator_of(reader) != "Gather" or place or rank_of(reader.inputs[1]) != 0:
        return None
    index, rank = small_constant(reader.inputs[1]), rank_of(reader.inputs[0])
    return ((reader.attributes.get_int("axis") or 0) % rank, index[0]) if index and rank else None


def select_early(model: ir.Model) -> None:
    for node in reversed(model.graph):
        if not (places := places_of_rows(node)) or (result := node.outputs[0]).is_graph_output():
            continue
        readers, picks = [reader for reader, _ in result.uses()], {_pick(*use) for use in result.uses()}
        if len(picks) != 1 or not (pick := picks.pop()) or any(reader.graph is not node.graph for reader in readers):
            continue
        axis, sizes = pick[0], list(result.shape or ())
        sources = {place: source for place in places if (source := node.inputs[place])}
        if axis == len(sizes) - 1 or not all(
            s.shape and is_same_size(s.shape[axis], sizes[axis]) for s in sources.values()
        ):
            continue
        # TensorRT quantizes a product only where it reads the DequantizeLinear itself.
        if any(operator_of(source.producer()) == "DequantizeLinear" for source in sources.values()):
            continue
        write = Writer(node)
        for place, source in sources.items():
            picked = write("Gather", source, readers[0].inputs[1], axis=axis)
            picked.type, picked.shape = source.type, _without(source, axis)
            node.replace_input_with(place, picked)
        # The search for a diverging node pairs tensors by name.
        result.name, result.shape = f"{result.name}/selected", _without(result, axis)
        for reader in readers:
            bypass(reader, result)


def _without(value: ir.Value, axis: int) -> ir.Shape:
    return ir.Shape([size for at, size in enumerate(value.shape or ()) if at != axis])
