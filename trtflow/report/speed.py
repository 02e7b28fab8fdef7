"""Latency and throughput at each shape, beside the framework's."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from trtflow.measure.scaling import PERCENTILES
from trtflow.report import view
from trtflow.report.charts import MOST_SHAPES, Bar, Chart, Histogram, Histograms
from trtflow.report.parts import Cell, Fold, Row, listing
from trtflow.signature import Json, describe_sizes

_NUMBERS = ("Latency p50", "p90", "p99", "GPU p50", "GPU p90", "GPU p99", "Samples/s", "Speed-up", "CPU", "Noise")


class _Timing(NamedTuple):
    who: str
    style: str
    row: Json


def describe_speedup(rows: list[Json]) -> str | None:
    """Over all the shapes, as the best alone would flatter."""
    speedups = sorted(row["speedup"] for row in rows if row.get("speedup"))
    ends = dict.fromkeys(f"{speedup:.1f}" for speedup in speedups[:1] + speedups[-1:])
    return view.times("\N{EN DASH}".join(ends)) if ends else None


def describe_date(variant: Json, stages: list[Json]) -> str:
    cached = ("benchmark", variant["name"], None, "cached")
    is_cached = any((run["stage"], run["variant"], run["subject"], run["status"]) == cached for run in stages)
    return f"measured {view.describe_time(variant['benchmark']['measured'])}" + ", by an earlier run" * is_cached


def _timings(variant: Json) -> Iterator[_Timing]:
    for row in view.speed_rows(variant):
        yield _Timing(variant["name"], "engine", row)
        if row["baseline"]:
            yield _Timing(variant["baseline"]["framework"], "framework", row["baseline"])


def _bars(timings: list[_Timing], values: Callable[[Json], list[float]], scale: float) -> list[Bar]:
    return [
        Bar(who, style, [value / scale for value in reversed(values(row))], view.figure(values(row)[0]))
        for who, style, row in timings
    ]


def _charts(variants: list[Json]) -> list[Chart]:
    by_shape: dict[str, list[_Timing]] = {}
    for timing in (timing for variant in variants for timing in _timings(variant)):
        by_shape.setdefault(describe_sizes(timing.row["sizes"]), []).append(timing)
    shown = dict(list(by_shape.items())[:MOST_SHAPES])
    rest = f" The tables have {view.counted(len(by_shape) - len(shown), 'more shape')}." * (by_shape != shown)
    highest = max(timing.row["samples_per_second"] for timings in shown.values() for timing in timings)
    latency, throughput = {}, {}
    for shape, timings in shown.items():
        slowest = max(timing.row["latency_ms"]["p99"] for timing in timings)
        latency[shape] = _bars(timings, lambda row: [row["latency_ms"][name] for name in PERCENTILES], slowest)
        throughput[shape] = _bars(timings, lambda row: [row["samples_per_second"]], highest)
    return [
        Chart("Latency, ms", f"Solid to p50, paler to p90 and p99. A scale for each shape.{rest}", latency),
        Chart("Throughput, samples/s", f"One call at a time. One scale for all shapes.{rest}", throughput),
    ]


def _histogram(label: str, row: Json) -> Histogram:
    latency, tallest = row["latency_ms"], max(row["histogram"])
    median = (latency["p50"] - latency["min"]) / (latency["p99"] - latency["min"] or 1)
    ends = view.figure(latency["min"]), view.figure(latency["p99"])
    return Histogram(label, [count / tallest for count in row["histogram"]], median, ends)


def _histograms(variants: list[Json]) -> list[Histograms]:
    each = [
        _histogram(f"{variant['name']}, " * (len(variants) > 1) + describe_sizes(row["sizes"]), row)
        for variant in variants
        for row in variant["benchmark"]["rows"][:MOST_SHAPES]
        if "histogram" in row
    ]
    note = "How many calls took how long, from the fastest to p99. The line is p50."
    return [Histograms("Latency distribution, ms", note, each)] if each else []


def _row(timing: _Timing) -> Row:
    row, is_engine = timing.row, timing.style == "engine"
    figures = [row[kind][name] for kind in ("latency_ms", "gpu_ms") for name in PERCENTILES]
    texts = [timing.who, *map(view.figure, [*figures, row["samples_per_second"]]), describe_speedup([row]) or ""]
    texts += (
        [f"{row['cpu_cores']:.0%}", f"±{row['latency_ms']['noise'] / 2 / row['latency_ms']['p50']:.1%}"]
        if "cpu_cores" in row
        else ["", ""]
    )
    return describe_sizes(row["sizes"]) * is_engine, *(Cell(text, "" if is_engine else "muted") for text in texts)


def _fold(variant: Json, stages: list[Json]) -> Fold:
    name, text = variant["name"], describe_date(variant, stages)
    rows = [_row(timing) for timing in _timings(variant)]
    return Fold(name, text, [listing(("Shape", "Run by", *_NUMBERS), rows, _NUMBERS)], is_open=len(rows) <= 12)


def section(result: Json) -> Json:
    if not (timed := [variant for variant in result["variants"] if view.speed_rows(variant)]):
        return None
    return {
        "charts": [*_charts(timed), *_histograms(timed)],
        "folds": [_fold(variant, result["stages"]) for variant in timed],
    }
