"""The slowest layers, and what they were made from."""

from trtflow.errors import some_of
from trtflow.measure.layer_facts import origin_of
from trtflow.report.answers import TENSOR_CORES, probed, shares_by
from trtflow.report.charts import Bar, Chart
from trtflow.report.parts import Cell, Fold, Row, table
from trtflow.report.view import counted, figure
from trtflow.signature import Json

_CHARTED = 10
_LONGEST_LABEL, _LONGEST_NAME = 38, 60
_STYLES = {True: "first", False: "second", None: "third"}
_LEGEND = [("Tensor Cores", "first"), ("none", "second"), ("unknown", "third")]


def _shortened(name: str) -> str:
    """The end of a module's path tells the most."""
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"


def _charts(layers: list[Json]) -> list[Json]:
    def bar(layer: Json) -> Bar:
        label, length = _shortened(origin_of(layer)), layer["ms"] / (layers[0]["ms"] or 1)
        return Bar(label, _STYLES[layer["tensor_cores"]], [length], figure(layer["ms"]))

    def shares(key: str, names: Json, styles: Json) -> list[Bar]:
        found = shares_by(layers, key).items()
        return [
            Bar(names.get(name, name), styles.get(name, "engine"), [share], f"{share:.0%}") for name, share in found
        ]

    groups = {
        "Tensor Cores": shares("tensor_cores", TENSOR_CORES, _STYLES),
        "Precision": shares("precision", {None: "unknown"}, {None: "third"}),
    }
    return [
        Chart("Slowest layers, ms", "Each by its source module.", {"": list(map(bar, layers[:_CHARTED]))}, _LEGEND),
        Chart("Shares of the layers' time", "Precision is the narrowest type that a layer reads or writes.", groups),
    ]


def _row(layer: Json) -> Row:
    return (
        figure(layer["ms"]),
        Cell("\N{EN DASH}".join(map(figure, layer["range_ms"])), "muted"),
        some_of(layer["modules"], 2),
        some_of(layer["nodes"], 3),
        layer["precision"] or "unknown",
        TENSOR_CORES[layer["tensor_cores"]],
        Cell((layer["kernel"] or layer["name"])[:_LONGEST_NAME], "muted"),
    )


def details(benchmark: Json) -> tuple[list[Json], list[Fold]]:
    layers = probed(benchmark, "layers")["layers"]
    headings = ("ms", "Range", "Modules", "ONNX nodes", "Precision", "Tensor Cores", "Kernel, or layer")
    fold = Fold(counted(len(layers), "layer"), "the slowest first", [table(headings, layers, _row, headings[:2])])
    return _charts(layers), [fold]
