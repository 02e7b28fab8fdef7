"""Arrays of other libraries, taken in by DLPack."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtflow.errors import InputError, summary_of

_DLPACK_HOSTS = (1, 3)
"""kDLCPU and kDLCUDAHost."""


@dataclass(frozen=True)
class DeviceArray:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    view: Any
    """Keeps the memory alive."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def overlaps(self, other: "DeviceArray") -> bool:
        return max(self.address, other.address) < min(self.address + self.nbytes, other.address + other.nbytes)


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    return 0 in shape or all(shape[at] == 1 or s == math.prod(shape[at + 1 :]) for at, s in enumerate(strides or ()))


def taken_in(name: str, array: Any, device: int, stream: int) -> Any:
    """A NumPy array or a `DeviceArray`, on the same memory. `stream` waits for the work that fills the latter."""
    if isinstance(array, np.ndarray | np.generic):
        return array
    if not hasattr(array, "__dlpack__"):
        raise InputError(f"`{name}` must be a NumPy array or support DLPack, not {type(array).__name__}")
    try:
        if array.__dlpack_device__()[0] in _DLPACK_HOSTS:
            return np.from_dlpack(array)
        # It takes most of a second to import, which NumPy's users need not pay.
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(array, stream_ptr=stream)
        found = DeviceArray(view.ptr, tuple(view.shape), np.dtype(view.dtype), view)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"`{name}` cannot be read by DLPack: {summary_of(error)}") from error
    if view.device_id != device:
        raise InputError(f"`{name}` is on GPU {view.device_id}, and the engine on GPU {device}")
    if not _is_contiguous(found.shape, view.strides):
        raise InputError(f"`{name}` is on the GPU, so it must be contiguous; use .contiguous()")
    return found
