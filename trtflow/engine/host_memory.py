"""Pinned host memory, and tensors laid out in it."""

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.engine import cuda


class Layout:
    """Tensors side by side, so that a single copy moves them all."""

    def __init__(self, tensors: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]]) -> None:
        self._tensors, self.offsets, self.size = tensors, dict[str, int](), 0
        for name, (shape, dtype) in tensors.items():
            self.offsets[name] = self.size
            self.size += (math.prod(shape) * dtype.itemsize // cuda.ALIGNMENT + 1) * cuda.ALIGNMENT

    def views(self, memory: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        return {name: np.ndarray(*tensor, memory, self.offsets[name]) for name, tensor in self._tensors.items()}


class Block:
    """Ordinary pages, pinned in place. Unlike the driver's own, views of them stay valid after `free`.

    After a fork, older kernels move a process that writes to a private page to a copy, and leave the GPU on the
    original. So the pages are shared, but for results, which a child must see as its own: those are replaced.
    """

    forks = 0

    def __init__(self, *, is_private: bool = False) -> None:
        self.address = self.size = 0
        self._is_private, self._is_pinned, self._forks = is_private, False, 0
        self._lent: weakref.ref[Any] | None = None
        self._pages: mmap.mmap | None = None

    def reserve(self, size: int) -> None:
        if size > self.size or not self.address or (self._is_private and self._forks != Block.forks):
            # Shapes that creep upwards would otherwise pin anew at every call.
            size = max(size, self.size * 3 // 2 if size > self.size else 0, 1)
            self.free()
            self.bytes = self._allocate(size)
            self.address, self.size, self._forks = self.bytes.ctypes.data, size, Block.forks

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY if self._is_private else mmap.ACCESS_WRITE)
        self._pages = pages
        memory = np.frombuffer(pages, np.uint8)
        self._is_pinned = cuda.pin(memory.ctypes.data, size)
        return memory

    def lend(self) -> NDArray[np.uint8]:
        """NumPy makes this array the base of all its views, so the block is lent while any of them lives."""
        assert self._pages
        memory = np.frombuffer(self._pages, np.uint8)
        self._lent = weakref.ref(memory)
        return memory

    @property
    def is_lent(self) -> bool:
        return self._lent is not None and self._lent() is not None

    def free(self) -> None:
        if self._is_pinned:
            cuda.unpin(self.address)
        if self.address:
            del self.bytes
        self._is_pinned, self._lent, self._pages = False, None, None
        self.address = self.size = 0


class WriteOnlyBlock(Block):
    """Past the CPU's caches, which large copies to the GPU only wait for. Its views die with it."""

    _own = 0

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        self._own = cuda.allocate_write_combined(size)
        if not self._own:
            return super()._allocate(size)
        return np.ctypeslib.as_array(ctypes.cast(self._own, ctypes.POINTER(ctypes.c_uint8)), [size])

    def free(self) -> None:
        super().free()
        if self._own:
            cuda.free_write_combined(self._own)
        self._own = 0


def _count_fork() -> None:
    Block.forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_count_fork)
