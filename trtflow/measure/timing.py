"""One way of timing, for engines and frameworks alike."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

_WARM_UP_SECONDS = 0.2
_LEAST_RUNS = 20
_RUNS_PER_ROUND = 10
_PARTS = 5
_BINS = 32

Measure = Callable[[int], list[float]]
"""Gives the seconds of each of that many runs."""


def time_on_host(call: Callable[[], object], runs: int) -> list[float]:
    timings = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        timings.append(time.perf_counter() - start)
    return timings


def time_burst(run_all: Callable[[Iterable[Any]], Iterable[object]], inputs: object, calls: int) -> list[float]:
    """One figure for each call of a whole burst, since calls that overlap have no times of their own."""
    return [time_on_host(lambda: deque(run_all(itertools.repeat(inputs, calls)), 0), 1)[0] / calls]


def repeat(measure: Measure, seconds: float, least: int = _LEAST_RUNS) -> list[float]:
    timings: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(timings) < least:
        timings += measure(_RUNS_PER_ROUND)
    return timings


def warm_up(measure: Measure, seconds: float) -> None:
    """For a measurement of that many `seconds`, and never for longer."""
    # The first run may compile kernels, which would use up the whole warm-up.
    measure(1)
    repeat(measure, min(seconds, _WARM_UP_SECONDS), 1)


def distribution(seconds: Sequence[float]) -> dict[str, Any]:
    """In milliseconds."""
    timings = np.array(seconds) * 1e3
    figures = dict(
        zip(("min", "p50", "p90", "p99", "max"), np.percentile(timings, [0, 50, 90, 99, 100]).tolist(), strict=True)
    )
    # Clocks and neighbours drift, so the median is only as sure as the medians of its parts agree.
    noise = float(np.ptp([np.median(part) for part in np.array_split(timings, min(_PARTS, len(timings)))]))
    return figures | {"mean": float(timings.mean()), "noise": noise, "runs": len(timings)}


def _histogram(seconds: Sequence[float], spread: dict[str, Any]) -> list[int]:
    """Equal bins from min to p99. One slow call would otherwise squeeze all the others into the first."""
    counts, _ = np.histogram(np.array(seconds) * 1e3, _BINS, (spread["min"], spread["p99"]))
    return [int(count) for count in counts]


def measure_latency(call: Callable[[], object], seconds: float) -> dict[str, Any]:
    """`cpu_cores` is what the whole process used meanwhile: 1 is one core in full."""
    warm_up(measure := partial(time_on_host, call), seconds)
    wall, cpu = time.perf_counter(), time.process_time()
    timings = repeat(measure, seconds)
    cores = (time.process_time() - cpu) / (time.perf_counter() - wall)
    latency = distribution(timings)
    return {"latency_ms": latency, "cpu_cores": cores, "histogram": _histogram(timings, latency)}


def measure_speed(call: Callable[[], object], time_on_gpu: Measure, samples: int, seconds: float) -> dict[str, Any]:
    """`call` goes from host arrays to host arrays; `time_on_gpu` gives the GPU seconds of that many runs."""
    warm_up(time_on_gpu, seconds)
    gpu, on_host = distribution(repeat(time_on_gpu, seconds)), measure_latency(call, seconds)
    return {"gpu_ms": gpu, "samples_per_second": samples * 1e3 / on_host["latency_ms"]["mean"]} | on_host
