"""Latency against the pause before the call."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from trtflow.measure.subject import Subject
from trtflow.measure.timing import distribution, measure_latency, repeat, time_on_host
from trtflow.signature import Json
from trtflow.units import spell_seconds

_SECONDS_FOR_A_PAUSE, _MOST_REPEATS = 1.5, 20
_BUSY_SECONDS = 0.02
_READ_AHEAD = 0.1
_LONGEST_KEPT_WARM = 1.0
"""A GPU that is kept warm is never idle for longer than the interval, so longer pauses would show nothing new."""
_SHORTEST_INTERVAL, _MOST_DUTY = 0.01, 0.1


def repeats_for(pause: float, least: int) -> int:
    return max(least, min(_MOST_REPEATS, round(_SECONDS_FOR_A_PAUSE / pause)))


def pause_to_keep_warm(pauses: Sequence[float], interval: float) -> float:
    """If possible one of `pauses`, to compare with. It must be long enough for a rerun to fall within it."""
    longest = max(_LONGEST_KEPT_WARM, 2 * interval)
    return max((pause for pause in pauses if 2 * interval <= pause <= longest), default=longest)


def _after(subject: Subject, call: Callable[[], object], pause: float, repeats: int) -> Json:
    first, second, state = [], [], {}
    for _ in range(repeats):
        repeat(partial(time_on_host, call), _BUSY_SECONDS, 1)
        end = time.perf_counter() + pause
        # Read well ahead of the call, which must find this thread as sleepy as the GPU.
        time.sleep(pause - min(pause / 2, _READ_AHEAD))
        state = subject.conditions.monitor.state()
        time.sleep(max(0, end - time.perf_counter()))
        timings = time_on_host(call, 2)
        first.append(timings[0])
        second.append(timings[1])
    return {"pause": pause, "latency_ms": distribution(first), "next_ms": distribution(second)} | state


def probe(subject: Subject, pauses: Sequence[float], repeats: int) -> Json:
    sizes, points = subject.shapes[0], []
    inputs = subject.inputs_at(sizes)
    with subject.open() as engine:
        engine.warm_up(inputs)
        call = partial(engine.run, inputs)
        latency = measure_latency(call, subject.duration)["latency_ms"]
        busy = {"pause": 0, "latency_ms": latency} | subject.conditions.monitor.state()
        for pause in pauses:
            subject.progress(f"pauses of {spell_seconds(pause)}")
            points.append(_after(subject, call, pause, repeats_for(pause, repeats)))
        subject.progress("keeping it warm")
        engine.keep_warm = interval = round(max(_SHORTEST_INTERVAL, latency["p50"] / 1e3 / _MOST_DUTY), 3)
        pause = pause_to_keep_warm(pauses, interval)
        kept_warm = _after(subject, call, pause, repeats_for(pause, repeats + 1)) | {"interval": interval}
    return {"sizes": sizes, "busy": busy, "points": points, "kept_warm": kept_warm}
