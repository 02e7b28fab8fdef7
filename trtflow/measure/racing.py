"""Timing in turns, so that drifting clocks and noisy neighbours hit all entrants alike."""

from collections.abc import Sequence

import numpy as np

from trtflow.measure.timing import Measure

_ROUNDS = 5
_LEAST_RUNS = 4


def race(entrants: Sequence[Measure], seconds: float, *, at_best: bool = False) -> list[float]:
    """Each one's median in milliseconds, from about `seconds` of its runs.

    `at_best` takes each one's quickest round, since other work on the machine can only add time.
    """
    runs = [max(_LEAST_RUNS, int(seconds / _ROUNDS / max(min(measure(_LEAST_RUNS)), 1e-5))) for measure in entrants]
    rounds = [
        [np.median(measure(count)) for measure, count in zip(entrants, runs, strict=True)] for _ in range(_ROUNDS)
    ]
    return list(((np.min(rounds, axis=0) if at_best else np.median(rounds, axis=0)) * 1e3).tolist())
