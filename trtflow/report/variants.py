"""The variants side by side, their GPUs and their engines."""

from trtflow.report import accuracy, speed, view
from trtflow.report.parts import Cell, Row, Table, listing, verdict_cell
from trtflow.signature import Json, describe_sizes
from trtflow.units import format_bytes


def _error(comparison: Json) -> Cell:
    if not comparison or comparison["passed"] is None:
        return Cell("not checked", "unverified")
    text = view.error_figure(comparison["worst_error"])
    if comparison["passed"]:
        return Cell(f"{text} (limit {comparison['limit']:g})")
    return Cell("diverges" + f" ({text})" * (comparison["worst_error"] is not None), "failed")


def _column(variant: Json) -> dict[str, Cell | str | None]:
    rows, precision = view.speed_rows(variant), variant["precision"]
    final = next((comparison for comparison in variant["accuracy"] if comparison["stage"] == "precision"), None)
    column: dict[str, Cell | str | None] = {
        "Verdict": verdict_cell(variant["verdict"]),
        "Engine's error": _error(accuracy.of_the_engine(variant)),
        "ONNX's error": _error(final),
        "Multiply-adds": precision and view.describe_shares(precision["multiply_adds"]),
        "Engine's size": variant["build"] and format_bytes(variant["build"]["bytes"]),
        "Speed-up": speed.describe_speedup(rows),
    }
    if own := (variant["benchmark"] or {}).get("engine_memory"):
        column["Engine's GPU memory"] = format_bytes(own)
    if rows:
        column[f"Latency at {describe_sizes(rows[0]['sizes'])}"] = f"{view.figure(rows[0]['latency_ms']['p50'])} ms"
        column["Most samples/s"] = view.figure(max(row["samples_per_second"] for row in rows))
    return column


def _on_one_gpu(entry: Json) -> dict[str, Cell | str | None]:
    machine, rows = entry["machine"], view.speed_rows(entry)
    latencies = {f"Latency at {describe_sizes(r['sizes'])}": f"{view.figure(r['latency_ms']['p50'])} ms" for r in rows}
    return (
        {"Ran on": f"{machine['name']}, driver {machine['driver']}" if machine else None} | _column(entry) | latencies
    )


def side_by_side(result: Json) -> Table | None:
    columns = {variant["name"]: _column(variant) for variant in result["variants"]}
    return _in_columns(columns) if columns else None


def gpus_side_by_side(result: Json) -> dict[str, Table]:
    """For each variant of a run on a cluster."""
    return {
        variant["name"]: _in_columns({entry["gpu"]: _on_one_gpu(entry) for entry in variant["engines"]})
        for variant in result["variants"]
        if any("gpu" in entry for entry in variant["engines"])
    }


def _in_columns(columns: dict[str, dict[str, Cell | str | None]]) -> Table:
    labels = dict.fromkeys(label for column in columns.values() for label, value in column.items() if value)
    missing = Cell("\N{EN DASH}", "muted")
    rows = [[Cell(label, "muted"), *(column.get(label) or missing for column in columns.values())] for label in labels]
    return listing(("", *columns), rows)


def engines(result: Json) -> Table | None:
    rows: list[Row] = []
    for variant in (variant for variant in result["variants"] if variant["engines"] or variant["build"]):
        built = {"engine": None, "targets": (variant["build"] or {}).get("targets", ()), "verdict": variant["verdict"]}
        for entry in variant["engines"] or [built]:
            file = entry["engine"] or Cell("not published", "muted")
            rows.append((variant["name"], file, ", ".join(entry["targets"]), verdict_cell(entry["verdict"])))
    return listing(("Variant", "Engine", "Built for", "Verdict"), rows) if rows else None
