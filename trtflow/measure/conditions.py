"""The state that the GPU was in while it was timed."""

import time
from collections import Counter
from functools import cached_property

from trtflow.engine.monitor import Monitor
from trtflow.signature import Json

_SECONDS_BETWEEN_READINGS = 0.1


class Conditions:
    """It is read between runs, since a thread that sampled it would show in the latencies."""

    def __init__(self) -> None:
        self._readings: list[Json] = []
        self._first = self._last = 0.0

    @cached_property
    def monitor(self) -> Monitor:
        """Not before it is needed: it starts CUDA, which one probe times."""
        return Monitor()

    def note(self) -> None:
        """Call it while the GPU is under load."""
        if time.time() - self._last >= _SECONDS_BETWEEN_READINGS:
            self._readings.append(self.monitor.state())
            self._last = time.time()
            self._first = self._first or self._last

    def summary(self) -> Json:
        if not self._readings:
            return None
        clocks = [reading["sm_mhz"] for reading in self._readings if reading["sm_mhz"] is not None]
        known = [reading["throttled_by"] for reading in self._readings if reading["throttled_by"] is not None]
        counts = Counter(reason for reasons in known for reason in reasons if reason != "idling")
        return {
            "readings": len(self._readings),
            "sm_mhz": [min(clocks), max(clocks)] if clocks else None,
            "highest_sm_mhz": self.monitor.highest_sm_mhz(),
            "throttled_by": {reason: count / len(known) for reason, count in counts.items()} if known else None,
            "open_processes": self.monitor.open_processes(),
            "busy_processes": self.monitor.busy_processes(self._first),
        }
