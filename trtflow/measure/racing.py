"""Timing in turns, so that drifting clocks and noisy neighbours hit all entrants alike."""

import time
from collections.abc import Callable, Sequence

import numpy as np

Measure = Callable[[int], list[float]]
"""The seconds of each of that many runs."""

_ROUNDS = 5
_LEAST_RUNS = 4


def on_the_host(call: Callable[[], object]) -> Measure:
    def measure(runs: int) -> list[float]:
        timings = []
        for _ in range(runs):
            start = time.perf_counter()
            call()
            timings.append(time.perf_counter() - start)
        return timings

    return measure


def race(entrants: Sequence[Measure], seconds: float) -> list[float]:
    """Each one's median in milliseconds, from about `seconds` of its runs."""
    runs = [max(_LEAST_RUNS, int(seconds / _ROUNDS / max(min(measure(_LEAST_RUNS)), 1e-5))) for measure in entrants]
    rounds = [
        [np.median(measure(count)) for measure, count in zip(entrants, runs, strict=True)] for _ in range(_ROUNDS)
    ]
    return list((np.median(rounds, axis=0) * 1e3).tolist())
