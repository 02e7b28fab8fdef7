"""Nodes that work on each row of the last axis by itself, so that the other axes may be cut or reordered."""

import onnx_ir as ir

from trtflow.graph.nodes import operator_of

_ELEMENT_WISE = {"Add", "Sub", "Mul", "Div", "Relu", "Gelu", "Erf", "Tanh", "Sigmoid"}
_NORMALIZATIONS = {"LayerNormalization", "RMSNormalization"}


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def places_of_rows(node: ir.Node) -> list[int]:
    """The inputs that hold the rows; the others are the same for every row. Empty for a node of another kind."""
    operator, ranks = operator_of(node), list(map(rank_of, node.inputs))
    rank = rank_of(node.outputs[0]) if len(node.outputs) == 1 else None
    if rank is None or rank < 3:
        return []
    if operator == "MatMul":
        return [0] if ranks == [rank, 2] else []
    is_over_last_axis = operator in _NORMALIZATIONS and node.attributes.get_int("axis", -1) == -1
    if (operator in _ELEMENT_WISE or is_over_last_axis) and all(each in (0, 1, rank) for each in ranks):
        return [place for place, each in enumerate(ranks) if each == rank]
    return []


def region_around(seeds: list[ir.Value], graph: ir.Graph) -> dict[ir.Node, list[int]]:
    """All such nodes that hang together with these values, and the places of their rows."""
    region: dict[ir.Node, list[int]] = {}
    seen = set(seeds := seeds.copy())
    while seeds:
        value = seeds.pop()
        for node in (value.producer(), *value.consumers()):
            if node and node not in region and node.graph is graph and (places := places_of_rows(node)):
                rows = [row for row in (node.outputs[0], *(node.inputs[place] for place in places)) if row]
                if value in rows:
                    region[node] = places
                    seeds += [row for row in rows if row not in seen]
                    seen.update(rows)
    return region


def is_same_size(one: int | ir.SymbolicDim, other: int | ir.SymbolicDim) -> bool:
    return one == other and (isinstance(one, int) or one.value is not None)
