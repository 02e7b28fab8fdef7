"""What a batch sweep says: where throughput saturates, what bounds each size, and which is best within a budget."""

from collections.abc import Mapping, Sequence

from trtflow.measure.shapes import smallest_and_largest
from trtflow.signature import Json

SATURATED = 0.9
"""The share of the best throughput from which a larger batch gains little."""
PERCENTILES = ("p50", "p90", "p99")


def _samples(row: Json) -> int:
    return round(float(row["samples_per_second"] * row["latency_ms"]["mean"] / 1e3))


def _smallest_of_the_best(points: list[Json]) -> Json:
    highest = max(point["samples_per_second"] for point in points)
    return next(point for point in points if point["samples_per_second"] >= SATURATED * highest)


def _along_the_batch(rows: Sequence[Json], dimension: str | None) -> list[Json]:
    """The rows that differ from the smallest only in their batch."""
    base = smallest_and_largest([row["sizes"] for row in rows])[0]
    others = [name for name in base if name != dimension]
    alike = [row for row in rows if all(row["sizes"][name] == base[name] for name in others)]
    return sorted(alike, key=_samples)


def _split(row: Json, arithmetic: float | None) -> Json:
    """A call's median latency in three parts. `arithmetic` is what its samples would take on a full GPU."""
    if "upload_ms" not in row:
        return None
    latency = row["latency_ms"]["p50"]
    gpu = min(row["gpu_ms"]["p50"], latency)
    into_pinned_memory = max(0.0, latency - row["pinned_latency_ms"]["p50"])
    transfers = min(latency - gpu, into_pinned_memory + row["upload_ms"]["p50"] + row["download_ms"]["p50"])
    if arithmetic is None:
        # Without a graph, the GPU's time includes its waiting for the next launch.
        is_starved = not row["cuda_graph"] and row["enqueue_ms"]["p50"] >= SATURATED * gpu
        arithmetic = 0.0 if is_starved else gpu
    compute = min(arithmetic, gpu)
    return {"compute": compute, "transfers": transfers, "launches": latency - compute - transfers}


def scaling_of(rows: Sequence[Json], dimension: str | None, budget: Mapping[str, float | None]) -> Json:
    """`dimension` is the name of the one that counts samples."""
    rows = _along_the_batch(rows, dimension)
    batches, times = list(map(_samples, rows)), [row["gpu_ms"]["p50"] for row in rows]
    # The upper half of the sweep is where the GPU is fullest, and wide enough for noise not to decide the slope.
    half = next((index for index in reversed(range(len(rows))) if 2 * batches[index] <= batches[-1]), None)
    per_sample = None if half is None else max(0.0, (times[-1] - times[half]) / (batches[-1] - batches[half]))
    limits = {name: seconds * 1e3 for name in PERCENTILES if (seconds := budget[name]) is not None}
    points = []
    for batch, row in zip(batches, rows, strict=True):
        # The launches of a larger batch cannot cost more than the whole of the smallest.
        split = _split(row, None if per_sample is None else max(per_sample * batch, row["gpu_ms"]["p50"] - times[0]))
        points.append(
            {key: row[key] for key in ("sizes", "latency_ms", "gpu_ms", "samples_per_second")}
            | {"batch": batch, "split_ms": split, "bound": split and max(split, key=split.__getitem__)}
            | {"within_budget": all(row["latency_ms"][name] <= most for name, most in limits.items())}
        )
    knee, allowed = _smallest_of_the_best(points), [point for point in points if point["within_budget"]]
    return {
        "dimension": dimension,
        "points": points,
        "saturates_at": None if knee is points[-1] else knee["batch"],
        "budget_ms": limits,
        "best_within_budget": _smallest_of_the_best(allowed)["batch"] if allowed and limits else None,
    }
