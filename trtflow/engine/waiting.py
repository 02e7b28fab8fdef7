"""Waiting for the GPU. Spinning answers soonest and takes a core; blocking frees the core and answers late."""

import time
from typing import Literal

from trtflow.engine import cuda

Policy = Literal["auto", "spin", "block"]
POLICIES = ("auto", "spin", "block")

_SPIN = 0.6e-3
_BLOCK_ABOVE = 10e-3
"""Here a late answer costs about 2%."""


def _block(stream: cuda.Stream) -> None:
    stream.mark()
    stream.sleep_until_mark()


def _ends_within(stream: cuda.Stream, seconds: float) -> bool:
    deadline = time.perf_counter() + seconds
    while not stream.is_idle():
        if time.perf_counter() > deadline:
            return False
    return True


class Waiter:
    """Learns how long one shape takes, so that `auto` can sleep through most of that and spin for the rest."""

    def __init__(self) -> None:
        self._expected, self._spin, self._has_learned = 0.0, _SPIN, False

    def wait(self, stream: cuda.Stream, policy: Policy, since: float) -> None:
        if policy == "block" or (policy == "auto" and self._expected > _BLOCK_ABOVE):
            _block(stream)
        elif policy == "spin":
            stream.wait()
        else:
            if (nap := self._expected - self._spin - (time.perf_counter() - since)) > 0:
                time.sleep(nap)
                if stream.is_idle():
                    # Timers are coarse on some systems, and a call that was overslept says nothing of its length.
                    self._spin *= 1.5
                    return
            # The driver's spinning leaves other threads alone, but it has no time limit.
            if self._has_learned:
                stream.wait()
            elif not _ends_within(stream, 2 * _SPIN):
                _block(stream)
        # One slow call must not make the next ones oversleep.
        taken, most = time.perf_counter() - since, self._expected * 1.25 + 1e-4
        self._expected, self._has_learned = min(taken, most), taken <= most
        self._spin += (_SPIN - self._spin) / 512
