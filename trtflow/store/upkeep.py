"""Listing, verifying and pruning the cache. All are safe beside runs that use it."""

import contextlib
import os
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trtflow.store.blobs import digest_in_name
from trtflow.store.cache import Cache
from trtflow.store.files import PARTIAL, digest_of_file, read_json, stamp_of
from trtflow.store.location import RECEIPTS
from trtflow.store.locks import remove_unless_held
from trtflow.store.records import HASH, Record

_SURELY_ABANDONED = 3600


@dataclass(frozen=True)
class Entry:
    file: Path
    record: Record | None
    """None if it is damaged."""
    used: float


@dataclass(frozen=True)
class Pruned:
    results: int
    freed: int
    left: int


def entries(cache: Cache) -> list[Entry]:
    """The least recently used first."""
    found = [
        Entry(file, cache.records.get(file.parent.name, file.name), stamp[1] / 1e9)
        for file in cache.records.files()
        if (stamp := stamp_of(file))
    ]
    return sorted(found, key=lambda entry: entry.used)


def verify(cache: Cache) -> tuple[int, list[str]]:
    """Hashes every blob anew and removes what is damaged, to be made again. Returns the count, and those names."""
    names, damaged = cache.blobs.sizes(), []
    for name in names:
        blob = cache.blobs.folder / name
        with contextlib.suppress(FileNotFoundError):
            stamp = stamp_of(blob)
            # A run may have just put a sound one in its place.
            if digest_of_file(blob) != digest_in_name(name) and stamp_of(blob) == stamp:
                blob.unlink()
                damaged.append(f"blobs/{name}")
    records = entries(cache)
    for entry in records:
        if entry.record is None and entry.file.exists():
            entry.file.unlink(missing_ok=True)
            damaged.append(entry.file.relative_to(cache.root).as_posix())
    return len(names) + len(records), damaged


def prune(cache: Cache, most_bytes: int, oldest_seconds: float | None = None) -> Pruned:
    """Removes the least recently used results, and all blobs that no result or running apply needs."""
    unused_since = time.time() - oldest_seconds if oldest_seconds is not None else 0.0
    with cache.exclusively():
        # Pins first: a run that ends after this has its blobs pinned, and one that ended before has its records.
        pinned, sizes, results = cache.pinned_by_anyone(), cache.blobs.sizes(), entries(cache)
        needs = [set(entry.record.blobs if entry.record else ()) for entry in results]
        users = Counter(pinned) + Counter(name for names in needs for name in names)
        left, removed = sum(size for name, size in sizes.items() if users[name]), 0
        for entry, names in zip(results, needs, strict=True):
            if not names or ((left > most_bytes or entry.used < unused_since) and not names <= pinned):
                entry.file.unlink(missing_ok=True)
                users.subtract(names)
                left -= sum(sizes.get(name, 0) for name in names if not users[name])
                removed += 1
        for name in sizes:
            if not users[name]:
                (cache.blobs.folder / name).unlink(missing_ok=True)
    _sweep(cache)
    return Pruned(removed, sum(sizes.values()) - left, left)


def _sweep(cache: Cache) -> None:
    """The small files that serve nothing any more."""
    for memo in cache.blobs.fingerprints.folder.glob("*"):
        known = HASH.fullmatch(memo.name) and (read_json(memo) or {"path": "", "stamp": 0})
        if known and stamp_of(known["path"]) != known["stamp"]:
            memo.unlink(missing_ok=True)
    # The next run with nothing to do leaves a new one.
    for receipt in (cache.root / RECEIPTS).glob("*"):
        if HASH.fullmatch(receipt.name):
            receipt.unlink(missing_ok=True)
    # At worst, a run that is about to take one repeats another's work.
    for lock in (cache.root / "locks").glob("*"):
        if HASH.fullmatch(lock.name):
            remove_unless_held(lock)
    long_ago = time.time() - _SURELY_ABANDONED
    # Unlike rglob, os.walk passes over a folder that another run removes meanwhile.
    files = (Path(folder, name) for folder, _, names in os.walk(cache.root) for name in names)
    partial = [file for file in files if file.match(f".*{PARTIAL}")]
    for path in (*partial, *cache.records.folder.glob("*")):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < long_ago:
                path.rmdir() if path.is_dir() else path.unlink()


def keep_within(cache: Cache, most_bytes: int) -> None:
    if sum(cache.blobs.sizes().values()) > most_bytes:
        prune(cache, most_bytes)
