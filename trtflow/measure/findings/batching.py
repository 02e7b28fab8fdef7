"""What bounds throughput, and what would raise it."""

from trtflow.measure.findings.finding import Finding, at
from trtflow.signature import Json
from trtflow.units import format_figure, format_ms

_OFF_THE_GPU_SHARE, _OFF_THE_GPU_MS = 0.3, 0.1
_GAIN_FROM_STREAMS, _GAIN_FROM_WORKSPACE = 0.15, 0.05
_NEAR_THE_BEST = 0.95
_AND_LARGER_SIZES = "Drop larger sizes from `benchmark.shapes` and `runtime.split`."


def _rate(row: Json) -> str:
    return f"{format_figure(row['samples_per_second'])} samples/s"


def _point(scaling: Json, batch: int) -> Json:
    return next(point for point in scaling["points"] if point["batch"] == batch)


def best_within_budget(benchmark: Json) -> Finding | None:
    scaling = benchmark["scaling"]
    if len(scaling["points"]) < 2 or not (batch := scaling["best_within_budget"]):
        return None
    best, name = _point(scaling, batch), scaling["dimension"]
    kept = [f"{key} {format_ms(best['latency_ms'][key])} of {most:g} ms" for key, most in scaling["budget_ms"].items()]
    advice = f"Serve batches of {batch}."
    if not all(point["within_budget"] for point in scaling["points"]):
        advice += f" Make that the `max` of `{name}` in `build.profiles`. {_AND_LARGER_SIZES}"
    text = f"The best batch within the latency budget is {batch}."
    return Finding(text, f"It gives {_rate(best)}, with {' and '.join(kept)}.", advice)


def saturation(benchmark: Json) -> Finding | None:
    scaling = benchmark["scaling"]
    if not (batch := scaling["saturates_at"]):
        return None
    knee, last = _point(scaling, batch), scaling["points"][-1]
    if not knee["within_budget"]:
        return None
    slower = last["latency_ms"]["p50"] / knee["latency_ms"]["p50"]
    return Finding(
        f"Throughput saturates at batch {batch}: beyond it, a batch only takes longer.",
        f"Batch {batch} gives {_rate(knee)}. "
        f"Batch {last['batch']} gives {_rate(last)}, and takes {slower:.1f} times as long.",
        f"Make {batch} the `opt` and `max` of `{scaling['dimension']}` in `build.profiles`, which also saves memory. "
        + _AND_LARGER_SIZES,
    )


def room_for_larger_batches(benchmark: Json) -> Finding | None:
    scaling = benchmark["scaling"]
    if scaling["saturates_at"] or len(points := scaling["points"]) < 2 or not points[-1]["within_budget"]:
        return None
    before, last = points[-2:]
    doubt = sum(point["latency_ms"]["noise"] / point["latency_ms"]["p50"] for point in (before, last))
    if last["samples_per_second"] <= before["samples_per_second"] * (1 + doubt):
        return None
    return Finding(
        f"Throughput is still rising at batch {last['batch']}, the largest that was timed.",
        f"It goes from {_rate(before)} at batch {before['batch']} to {_rate(last)}.",
        f"Raise the `max` of `{scaling['dimension']}` in `build.profiles`, if throughput matters more than latency.",
    )


def bound_by_launches(benchmark: Json) -> Finding | None:
    bound = [point for point in benchmark["scaling"]["points"] if point["bound"] == "launches"]
    if not bound:
        return None
    first = bound[0]
    return Finding(
        f"Up to batch {bound[-1]['batch']}, launching kernels takes longer than their arithmetic.",
        f"Of {format_ms(first['latency_ms']['p50'])} {at(first)}, "
        f"{format_ms(first['split_ms']['launches'])} do not grow with the batch.",
        "Gather requests into batches, or give this size a fixed entry in `build.profiles`, as `trtflow tune` does.",
    )


def time_off_the_gpu(benchmark: Json) -> Finding | None:
    rows = benchmark["probes"].get("batch", benchmark)["rows"]
    row = max(rows, key=lambda row: row["latency_ms"]["p50"])
    latency, gpu = row["latency_ms"]["p50"], row["gpu_ms"]["p50"]
    if latency - gpu < max(_OFF_THE_GPU_SHARE * latency, _OFF_THE_GPU_MS):
        return None
    evidence = f"A call takes {format_ms(latency)}, and its kernels {format_ms(gpu)}."
    if "upload_ms" in row:
        up, down, pinned = (format_ms(row[f"{step}_ms"]["p50"]) for step in ("upload", "download", "pinned_latency"))
        evidence += f" Inputs cross the bus in {up} and outputs in {down}; from pinned inputs a call takes {pinned}."
    return Finding(
        f"{1 - gpu / latency:.0%} of a call {at(row)} goes to moving data and waiting, not to kernels.",
        evidence,
        "Narrow the types with `build.io_types`, drop unused `outputs`, try `runtime.split`, "
        "or fill `engine.pinned_inputs`.",
    )


def gains_from_streams(rows: list[Json]) -> list[tuple[float, Json, Json]]:
    """For each shape: the gain of the fewest streams that come near the best, that row, and the row of one stream."""
    gains = []
    for alone in (row for row in rows if row["streams"] == 1):
        rivals = [row for row in rows if row["sizes"] == alone["sizes"]]
        enough = _NEAR_THE_BEST * max(row["samples_per_second"] for row in rivals)
        best = min((row for row in rivals if row["samples_per_second"] >= enough), key=lambda row: row["streams"])
        gains.append((best["samples_per_second"] / alone["samples_per_second"] - 1, best, alone))
    return gains


def more_streams(benchmark: Json) -> Finding | None:
    if not (probed := benchmark["probes"].get("streams")):
        return None
    gain, best, alone = max(gains_from_streams(probed["rows"]), key=lambda entry: entry[0])
    if gain < _GAIN_FROM_STREAMS:
        return None
    # `map` overlaps two calls unasked.
    setting = f", with `runtime.streams: {best['streams']}`" if best["streams"] > 2 else ""
    return Finding(
        f"{best['streams']} calls at once raise throughput by {gain:.0%} {at(best)}.",
        f"They give {_rate(best)}, and one call at a time gives {_rate(alone)}.",
        f"Feed it through `engine.map`{setting}. Each call that is under way has its own activations.",
    )


def more_workspace(benchmark: Json) -> Finding | None:
    if not (unlimited := benchmark["probes"].get("workspace", {}).get("unlimited")):
        return None
    pairs = zip(benchmark["rows"], unlimited["rows"], strict=False)
    row, other = max(pairs, key=lambda pair: pair[0]["gpu_ms"]["p50"] / pair[1]["gpu_ms"]["p50"])
    now, then = row["gpu_ms"], other["gpu_ms"]
    if now["p50"] - then["p50"] < _GAIN_FROM_WORKSPACE * now["p50"] + now["noise"] + then["noise"]:
        return None
    return Finding(
        f"The workspace limit costs speed {at(row)}.",
        f"GPU time is {format_ms(now['p50'])}, and {format_ms(then['p50'])} in an engine built without the limit.",
        "Raise or remove `build.workspace`.",
    )


RULES = (
    best_within_budget,
    saturation,
    room_for_larger_batches,
    time_off_the_gpu,
    bound_by_launches,
    more_streams,
    more_workspace,
)
