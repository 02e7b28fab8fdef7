"""A team's cache at an fsspec URL, laid out as the local one is. Whatever goes wrong with it is only a warning."""

import contextlib
import os
import posixpath
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trtflow.errors import TrtflowError, is_full_disk, summary_of
from trtflow.packages import require
from trtflow.store.blobs import digest_in_name
from trtflow.store.files import PARTIAL, digest_of_file, sealed, stamp_of, unsealed
from trtflow.store.location import FORMAT
from trtflow.store.patience import STEP, patiently
from trtflow.store.records import HASH, Record
from trtflow.store.secrets import without_secrets

_LARGEST_RECORD = 256 * 1024**2
_RECORDS_AT_ONCE = 32


class Remote:
    """After one failure or timeout it is left alone, so a dead remote costs one wait."""

    def __init__(self, url: str, timeout: float, warn: Callable[[str], None], *, may_be_new: bool) -> None:
        self._url, self._timeout, self._tell, self._may_be_new = url, timeout, warn, may_be_new
        self._opening, self._root = threading.Lock(), ""
        self._fs: Any = None
        self.is_down = False
        self._damaged: set[str] = set()
        """Paths that are to be written again, even though something is there."""

    def _warn(self, text: str) -> None:
        self._tell(without_secrets(f"the remote cache {self._url} {text}", self._url))

    def _open(self) -> None:
        with self._opening:
            if self._fs is None:
                fs, root = require("fsspec").url_to_fs(self._url, skip_instance_cache=True)
                self._root = posixpath.join(root, f"v{FORMAT}")
                if not (self._may_be_new or fs.exists(self._root)):
                    raise TrtflowError("nothing was ever pushed there, or it may not be read")
                self._fs = fs

    def _attempt[T](self, work: Callable[[], T], moved: Callable[[], int] = lambda: 0) -> T | None:
        """None for what is not there, and for everything once the remote is down."""
        if self.is_down:
            return None
        try:
            if self._fs is None:
                # Loading the libraries for a cloud takes seconds of its own.
                patiently(self._open, 2 * self._timeout)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                return patiently(work, self._timeout, moved)
        except Exception as error:
            self._give_up(error)
        return None

    def _give_up(self, error: Exception) -> None:
        was_down, self.is_down = self.is_down, True
        cause = str(error) if isinstance(error, TrtflowError | TimeoutError) else summary_of(error)
        if not was_down:
            self._warn(f"{'is full, or this disk is' if is_full_disk(error) else 'cannot be used'} ({cause})")

    def _note_damage(self, path: str) -> None:
        if path not in self._damaged:
            self._damaged.add(path)
            self._warn(f"holds a damaged file, v{FORMAT}/{path}; delete it, and a later --push puts a sound one there")

    def _size(self, path: str) -> int | None:
        if path in self._damaged:
            return None
        return self._attempt(lambda: int(self._fs.size(f"{self._root}/{path}")))

    def has_blob(self, name: str, size: int | None = None) -> bool:
        found = self._size(f"blobs/{name}")
        return found is not None and size in (None, found)

    def has_record(self, key: str, record: Record) -> bool:
        return bool(self._size(f"records/{key}/{record.id}"))

    def candidates(self, key: str) -> Iterator[Record]:
        listed = self._attempt(lambda: self._fs.ls(f"{self._root}/records/{key}", detail=True)) or ()
        sizes = {posixpath.basename(entry["name"]): entry["size"] or 0 for entry in listed if entry["type"] == "file"}
        paths = [f"records/{key}/{id}" for id in sizes if HASH.fullmatch(id) and sizes[id] <= _LARGEST_RECORD]
        for start in range(0, len(paths), _RECORDS_AT_ONCE):
            batch = paths[start : start + _RECORDS_AT_ONCE]
            for path, content in zip(batch, self._attempt(partial(self._read, batch)) or (), strict=False):
                if record := _record_in(content, key):
                    yield record
                else:
                    self._note_damage(path)

    def _read(self, paths: list[str]) -> list[bytes]:
        return list(self._fs.cat_ranges([f"{self._root}/{path}" for path in paths], None, None, on_error="raise"))

    def fetch(self, name: str, target: Path) -> bool:
        """Returns whether `target` now holds the bytes that the name promises."""
        path = f"blobs/{name}"
        if not self.has_blob(name):
            return False
        progress = require("fsspec").Callback()
        # Some file systems report their progress, and with the others the file's size does.
        self._attempt(
            lambda: self._fs.get_file(f"{self._root}/{path}", str(target), callback=progress),
            lambda: progress.value or (stamp_of(target) or [0])[0],
        )
        if self.is_down or not target.is_file():
            return False
        if digest_of_file(target) != digest_in_name(name):
            self._note_damage(path)
            target.unlink()
        return target.exists()

    def put_blob(self, file: Path) -> None:
        with file.open("rb") as source:
            self._put(f"blobs/{file.name}", iter(partial(source.read, STEP), b""))

    def put_record(self, key: str, record: Record) -> None:
        self._put(f"records/{key}/{record.id}", iter([sealed({"key": key, "record": record.to_json()})]))

    def _put(self, path: str, pieces: Iterator[bytes]) -> None:
        written = 0

        def write() -> bool:
            nonlocal written
            target = place = f"{self._root}/{path}"
            # An object appears whole or not at all. A file needs its folder, and a rename for that.
            if not self._fs.async_impl:
                self._fs.makedirs(posixpath.dirname(target), exist_ok=True)
                place = f"{target}.{os.urandom(8).hex()}{PARTIAL}"
            with self._fs.open(place, "wb", block_size=STEP) as file:
                for piece in pieces:
                    written += file.write(piece)
            if place != target:
                self._fs.mv(place, target)
            return True

        if self._attempt(write, lambda: written):
            self._damaged.discard(path)
        else:
            self._give_up(TrtflowError("there is no such bucket or folder"))


def _record_in(content: bytes, key: str) -> Record | None:
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        envelope = unsealed(content)
        return Record.from_json(envelope["record"]) if envelope["key"] == key else None
    return None
