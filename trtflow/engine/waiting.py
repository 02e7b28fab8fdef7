"""Waiting for the GPU. Spinning answers soonest and takes a core; blocking frees the core and answers late."""

import time
from typing import Literal

from trtflow.engine import cuda

Policy = Literal["auto", "spin", "block"]
POLICIES = ("auto", "spin", "block")

_SPIN = 0.6e-3
_BLOCK_ABOVE = 10e-3
"""Here a late answer costs about 2%."""


class Waiter:
    """Learns how long one shape takes, so that `auto` can sleep through most of that and spin for the rest."""

    def __init__(self) -> None:
        self._expected, self._spin = 0.0, _SPIN

    def wait(self, stream: cuda.Stream, policy: Policy, since: float) -> None:
        nap = self._expected - self._spin - (time.perf_counter() - since)
        if policy == "block" or (policy == "auto" and self._expected > _BLOCK_ABOVE):
            stream.mark()
            stream.sleep_until_mark()
        elif policy == "auto" and nap > 0:
            time.sleep(nap)
            if stream.is_idle():
                # Timers are coarse on some systems, and a call that was overslept says nothing of its length.
                self._spin *= 1.5
                return
            stream.wait()
        else:
            stream.wait()
        # One slow call must not make the next ones oversleep.
        self._expected = min(time.perf_counter() - since, self._expected * 1.25 + 1e-4)
        self._spin += (_SPIN - self._spin) / 512
