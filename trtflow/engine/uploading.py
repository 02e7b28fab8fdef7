"""From a caller's array to the GPU. One thread copies more slowly than the bus carries, so large arrays get several."""

import contextlib
import functools
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import cuda

LARGE = 2**18
"""Bytes from which an array is worth more than one plain copy."""
_PIECE = 2**21
_MOST_THREADS = 4


@functools.cache
def _helpers() -> tuple[ThreadPoolExecutor, int]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return ThreadPoolExecutor(_MOST_THREADS, "trtflow-copy"), min(_MOST_THREADS, cores // 2) - 1


def is_pinned(array: NDArray[Any]) -> bool:
    address = array.ctypes.data
    return array.flags.c_contiguous and cuda.is_pinned(address) and cuda.is_pinned(address + array.nbytes - 1)


def upload_in_pieces(
    array: NDArray[Any], staged: NDArray[Any], host: int, device: int, stream: cuda.Stream, context: cuda.Context
) -> None:
    """Through `staged`, which lies at `host`. Each piece crosses the bus while later ones are being copied."""
    if array.flags.c_contiguous:
        array, staged = np.asarray(array).reshape(-1), staged.reshape(-1)
    row = staged.strides[0]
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
