"""The batch sweep, and streams."""

from trtflow.report.answers import probed
from trtflow.report.charts import Bar, Chart, plot
from trtflow.report.parts import Cell, Fold, Row, table
from trtflow.report.view import figure, with_noise
from trtflow.signature import Json, describe_sizes

_PARTS = {"compute": "first", "transfers": "second", "launches": "third"}


def _split(points: list[Json]) -> Chart:
    def bar(point: Json) -> Bar:
        compute, transfers, launches = (point["split_ms"][part] for part in _PARTS)
        whole = compute + transfers + launches
        return Bar(
            f"batch {point['batch']}", "stack", [1, (compute + transfers) / whole, compute / whole], figure(whole)
        )

    note = "Shares of the median call. Launches are all that neither grows with the batch nor moves data."
    return Chart("Where a call's time goes, ms", note, {"": list(map(bar, points))}, list(_PARTS.items()))


def _charts(points: list[Json]) -> list[Json]:
    charts: list[Json] = []
    if len(points) > 1:
        batches = [str(point["batch"]) for point in points]
        rates = {at: (point["samples_per_second"],) * 3 for at, point in enumerate(points)}
        charts.append(plot("Throughput by batch, samples/s", "One call at a time.", batches, {"throughput": rates}))
        if not points[0]["split_ms"]:
            times = {
                name: {at: (point[key]["p50"], point[key]["p50"], point[key]["p99"]) for at, point in enumerate(points)}
                for name, key in (("latency", "latency_ms"), ("GPU time", "gpu_ms"))
            }
            charts.append(plot("Time by batch, ms", "p50, with a line up to p99.", batches, times))
    return charts + ([_split(points)] if points[0]["split_ms"] else [])


def _sweep(scaling: Json, rows: list[Json]) -> Fold:
    def row(pair: tuple[Json, Json]) -> Row:
        point, measured = pair
        steps = (figure(measured[f"{step}_ms"]["p50"]) for step in ("enqueue", "upload", "download", "pinned_latency"))
        speed = with_noise(point["latency_ms"]), figure(point["latency_ms"]["p99"]), with_noise(point["gpu_ms"])
        budget = "" if not scaling["budget_ms"] else "within" if point["within_budget"] else Cell("over", "failed")
        return (
            describe_sizes(point["sizes"]),
            *speed,
            *steps,
            figure(point["samples_per_second"]),
            point["bound"],
            budget,
        )

    numbers = ("Latency", "p99", "GPU", "Enqueue", "Upload", "Download", "Pinned", "Samples/s")
    made = table(
        ("Shape", *numbers, "Bound by", "Budget"), list(zip(scaling["points"], rows, strict=True)), row, numbers
    )
    return Fold("The sweep", "medians in ms; pinned is the latency from pinned inputs", [made])


def _streams(rows: list[Json]) -> Fold:
    def row(found: Json) -> Row:
        figures = with_noise(found["per_call_ms"]), figure(found["samples_per_second"])
        return describe_sizes(found["sizes"]), str(found["streams"]), *figures

    numbers = ("Streams", "ms a call", "Samples/s")
    ordered = sorted(rows, key=lambda found: (sorted(found["sizes"].items()), found["streams"]))
    return Fold("Streams", "several calls on the GPU at once", [table(("Shape", *numbers), ordered, row, numbers)])


def details(benchmark: Json) -> tuple[list[Json], list[Fold]]:
    scaling, sweep, streams = benchmark["scaling"], probed(benchmark, "batch"), probed(benchmark, "streams")
    folds = [_sweep(scaling, sweep["rows"])] if sweep else []
    return _charts(scaling["points"]), folds + ([_streams(streams["rows"])] if streams else [])
