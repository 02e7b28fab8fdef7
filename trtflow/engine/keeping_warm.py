"""Reruns an idle engine now and then, so that the GPU's clocks and caches are ready for the next real call."""

import contextlib
import threading
import weakref
from collections.abc import Callable

from trtflow.errors import TrtflowError


class Warmer:
    def __init__(self, seconds: float, rerun_if_idle: Callable[[float], None]) -> None:
        """`rerun_if_idle` is a method, whose owner this does not keep alive."""
        self.seconds, self._stopped = seconds, threading.Event()
        method = weakref.WeakMethod(rerun_if_idle)
        threading.Thread(target=self._keep_warm, args=(method,), name="trtflow-keep-warm", daemon=True).start()

    def _keep_warm(self, method: "weakref.WeakMethod[Callable[[float], None]]") -> None:
        # What went wrong shows again in the next real call.
        with contextlib.suppress(TrtflowError):
            while not self._stopped.wait(self.seconds) and (rerun := method()):
                rerun(self.seconds)
                del rerun

    def stop(self) -> None:
        self._stopped.set()
