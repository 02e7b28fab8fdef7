"""From a caller's array to the GPU. One thread copies more slowly than the bus carries, so large arrays get several."""

import contextlib
import functools
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.cores import usable_cores
from trtflow.engine import cuda

LARGE = 2**20
"""Below this, one copy to pinned memory is the quickest."""
_WORTH_THREADS = 2**22
"""Below this, waking them costs more than they save, and the driver's own staging is the quickest."""
_PIECE = 2**21
_MOST_THREADS = 4


@functools.cache
def _helpers() -> tuple[ThreadPoolExecutor, int]:
    return ThreadPoolExecutor(_MOST_THREADS, "trtflow-copy"), min(_MOST_THREADS, usable_cores() // 2) - 1


def goes_directly(array: NDArray[Any]) -> bool:
    """Whether a large array is best handed to the driver as it is."""
    if not array.flags.c_contiguous:
        return False
    return array.nbytes < _WORTH_THREADS or _helpers()[1] < 1 or cuda.is_pinned(array.ctypes.data)


def upload_in_pieces(
    array: NDArray[Any], staged: NDArray[Any], device: int, stream: cuda.Stream, context: cuda.Context
) -> None:
    """Through `staged`, which is pinned. Each piece crosses the bus while later ones are being copied."""
    if array.flags.c_contiguous:
        array, staged = np.asarray(array).reshape(-1), staged.reshape(-1)
    host, row = staged.ctypes.data, staged.strides[0]
    rows = -(-len(staged) // max(1, round(staged.nbytes / _PIECE)))
    starts = deque(range(0, len(staged), rows))

    def work() -> None:
        with context, contextlib.suppress(IndexError):
            while True:
                start = starts.popleft()
                piece = staged[start : start + rows]
                np.copyto(piece, array[start : start + rows])
                stream.upload(device + start * row, host + start * row, piece.nbytes)

    pool, count = _helpers()
    helping: list[Future[None]] = []
    try:
        # The pool takes no work once Python has begun to shut down.
        with contextlib.suppress(RuntimeError):
            helping.extend(pool.submit(work) for _ in range(min(count, len(starts) - 1)))
        work()
    finally:
        starts.clear()
        for helper in helping:
            if not helper.cancel():
                helper.result()
