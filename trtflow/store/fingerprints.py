"""File hashes, remembered by size, mtime, ctime and inode."""

import time
from pathlib import Path

from trtflow.store.files import digest_of_file, digest_of_json, read_json, stamp_of, write_json

# Clocks on file systems are coarse, so a file this fresh can change again without changing its stamp.
_SETTLING_NS = 2_000_000_000
_CHEAPER_TO_HASH = 64 * 1024


def has_settled(stamp: list[int], by_ns: int | None = None) -> bool:
    return (by_ns or time.time_ns()) - stamp[2] > _SETTLING_NS


class Fingerprints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._in_this_run: dict[Path, tuple[list[int], str]] = {}

    def digest(self, path: Path) -> str | None:
        """The file's SHA-256, or None where there is no such file."""
        stamp = stamp_of(path)
        if (known := self._in_this_run.get(path)) and known[0] == stamp:
            return known[1]
        if stamp is None or not path.is_file():
            return None
        memo = read_json(self._memo(path)) if stamp[0] >= _CHEAPER_TO_HASH else None
        if memo and memo["stamp"] == stamp:
            return str(memo["digest"])
        settled = has_settled(stamp)
        try:
            digest = digest_of_file(path)
        except (FileNotFoundError, PermissionError):
            return None
        if settled:
            self._remember(path, stamp, digest)
        return digest

    def remember(self, path: Path, digest: str) -> None:
        """For a file that we have just written ourselves."""
        if stamp := stamp_of(path):
            self._remember(path, stamp, digest)

    def _remember(self, path: Path, stamp: list[int], digest: str) -> None:
        self._in_this_run[path] = stamp, digest
        if stamp[0] >= _CHEAPER_TO_HASH:
            write_json(self._memo(path), {"path": str(path.absolute()), "stamp": stamp, "digest": digest})

    def _memo(self, path: Path) -> Path:
        return self.folder / digest_of_json(str(path.absolute()))
