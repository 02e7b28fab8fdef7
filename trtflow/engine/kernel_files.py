"""Compiled kernels on disk, a file for each plan. They only save time, so a cache that cannot be used is no error."""

import contextlib
import hashlib
import mmap
import os
from pathlib import Path

from trtflow.signature import Json
from trtflow.store.files import digest_of_json, write_atomically
from trtflow.store.location import cache_root

_MOST_BYTES = 2**30
_SAMPLED_BYTES = 2**20
_CHECKSUM_BYTES = 32


def _folder() -> Path:
    return cache_root() / "kernels"


def name_for(plan: mmap.mmap, machine: Json) -> str:
    """Hashing a whole plan would slow each start. Two plans may share a file: TensorRT-RTX keys each kernel in it."""
    ends = hashlib.sha256(plan[:_SAMPLED_BYTES] + plan[-_SAMPLED_BYTES:]).hexdigest()
    return digest_of_json([len(plan), ends, machine])


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        content = (_folder() / name).read_bytes()
        with contextlib.suppress(OSError):
            os.utime(_folder() / name)
        kernels = content[_CHECKSUM_BYTES:]
        return kernels if hashlib.sha256(kernels).digest() == content[:_CHECKSUM_BYTES] else None
    return None


def write(name: str, kernels: bytes) -> None:
    """Removes the least recently used files that no longer fit."""
    with contextlib.suppress(OSError):
        write_atomically(_folder() / name, hashlib.sha256(kernels).digest() + kernels)
        room = _MOST_BYTES
        for file in sorted(_folder().glob("[!.]*"), key=os.path.getmtime, reverse=True):
            if (room := room - file.stat().st_size) < 0:
                file.unlink()
