"""A bounded wait for calls into a file system, which have no common timeout and may never return."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from time import monotonic

STEP = 8 * 1024**2
"""The bytes that must move within the timeout."""


def patiently[T](work: Callable[[], T], seconds: float, moved: Callable[[], int] = lambda: 0) -> T:
    """Raises TimeoutError once `seconds` pass without another STEP being `moved`. The thread is then abandoned."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    deadline, goal = monotonic() + seconds, STEP
    while not wait([outcome], min(seconds, 0.25)).done:
        if (so_far := moved()) >= goal:
            deadline, goal = monotonic() + seconds, so_far + STEP
        elif monotonic() > deadline:
            raise TimeoutError(f"no answer, or under 8 MiB, in {seconds:g} s; TRTFLOW_REMOTE_TIMEOUT allows more")
    return outcome.result()
