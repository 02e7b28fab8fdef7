"""From a caller's array to the GPU. One thread copies more slowly than the bus carries, so large arrays get several."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.cores import usable_cores
from trtflow.engine import cuda

DIRECT = 2**18
"""Below this, one copy of all inputs to pinned memory is quicker than the driver's own staging."""
LARGE = 2**20
"""Below this, an array is never copied in pieces."""
_WORTH_WAITING_FOR = 2**22
"""Below this, waking helpers costs more than they save, unless the caller has other work meanwhile."""
_PIECE = 2**21
_MOST_HELPERS = 4

# An executor's bookkeeping holds the GIL for so long that its threads start late.
_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()


def _help() -> None:
    while True:
        _jobs.get()()


@functools.cache
def _helpers() -> int:
    count = min(_MOST_HELPERS, usable_cores() // 2)
    # No thread starts once Python has begun to shut down.
    with contextlib.suppress(RuntimeError):
        for _ in range(count):
            threading.Thread(target=_help, name="trtflow-copy", daemon=True).start()
    return count


def needs_staging(array: Any, *, is_ahead: bool) -> bool:
    if not isinstance(array, np.ndarray) or array.nbytes < LARGE:
        return False
    if not array.flags.c_contiguous:
        return True
    is_worth_it = is_ahead or array.nbytes >= _WORTH_WAITING_FOR
    return is_worth_it and _helpers() > 1 and not cuda.is_pinned(array.ctypes.data)


class Staging:
    """An array on its way through `room`, which is pinned. Helpers start on it at once, and never call CUDA.

    One that `is_ahead` is left to them alone for now, since the caller is busy with another.
    """

    def __init__(self, array: NDArray[Any], room: NDArray[Any], *, is_ahead: bool) -> None:
        if array.flags.c_contiguous:
            array, room = np.asarray(array).reshape(-1), room.reshape(-1)
        rows = -(-len(room) // max(1, round(room.nbytes / _PIECE)))
        self._pieces = deque((room[at : at + rows], array[at : at + rows]) for at in range(0, len(room), rows))
        self._count, self._address = len(self._pieces), room.ctypes.data
        self._copied: SimpleQueue[NDArray[Any] | Exception] = SimpleQueue()
        self._at_work = [threading.Lock() for _ in range(min(_helpers(), self._count) - (not is_ahead))]
        for lock in self._at_work:
            _jobs.put(functools.partial(self._copy_all, lock))

    def _copy_one(self) -> bool:
        try:
            room, piece = self._pieces.popleft()
        except IndexError:
            return False
        np.copyto(room, piece)
        self._copied.put(room)
        return True

    def _copy_all(self, lock: threading.Lock) -> None:
        with lock:
            try:
                while self._copy_one():
                    pass
            except Exception as error:
                self._copied.put(error)

    def upload(self, send: Callable[[int, int, int], None], device: int) -> None:
        """Each piece crosses the bus while later ones are being copied. It copies too, so helpers may be busy."""
        for _ in range(self._count):
            if self._copied.empty():
                self._copy_one()
            if isinstance(copied := self._copied.get(), Exception):
                raise copied
            host = copied.ctypes.data
            send(device + host - self._address, host, copied.nbytes)

    def stop(self) -> None:
        """Afterwards no helper writes to the room."""
        self._pieces.clear()
        for lock in self._at_work:
            with lock:
                pass
