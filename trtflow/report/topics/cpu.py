"""Each way of waiting for the GPU."""

from trtflow.report.answers import probed
from trtflow.report.parts import Cell, Fold, Row, listing
from trtflow.report.view import figure, with_noise
from trtflow.signature import Json, describe_sizes

_NUMBERS = ("CPU, of a core", "Latency", "p99", "GPU utilization", "Power")
_UNKNOWN = Cell("unknown", "muted")


def _share(share: float | None) -> Cell:
    return _UNKNOWN if share is None else Cell(f"{share:.0%}", share=min(share, 1))


def _row(shape: str, wait: str, found: Json) -> Row:
    allowed = f" of {found['watts_allowed']:.0f}" if found["watts_allowed"] else ""
    power = _UNKNOWN if found["watts"] is None else f"{found['watts']:.0f}{allowed} W"
    latency = with_noise(found["latency_ms"]), figure(found["latency_ms"]["p99"])
    return shape, wait, _share(found["cpu_cores"]), *latency, _share(found["gpu_busy"]), power


def details(benchmark: Json) -> tuple[list[Json], list[Fold]]:
    rows = [
        _row(describe_sizes(row["sizes"]) * (index == 0), wait, row["waits"][wait])
        for row in probed(benchmark, "cpu")["rows"]
        for index, wait in enumerate(("spin", "auto", "block"))
    ]
    text = "calls back to back, in ms; auto is the default"
    return [], [
        Fold("Waiting for the GPU", text, [listing(("Shape", "Wait", *_NUMBERS), rows, _NUMBERS)], is_open=True)
    ]
