"""The ways of looking at a path, each giving plain JSON that changes when what was seen does."""

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from trtflow.signature import Json
from trtflow.store.files import digest_of_file, digest_of_json, stamp_in, stamp_of


def _status(path: str) -> Json:
    """Without a folder's times, which move whenever a file comes and goes in it."""
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return [os.readlink(path), look("status", os.path.realpath(path)) if os.path.exists(path) else None]
    if stat.S_ISREG(status.st_mode):
        return stamp_in(status)
    return [status.st_mode, status.st_uid, status.st_gid]


def _names(path: str) -> str:
    with os.scandir(path) as entries:
        return digest_of_json(
            sorted((entry.name, entry.is_dir(), entry.is_file(), entry.is_symlink()) for entry in entries)
        )


_LOOKS: dict[str, Callable[[str], Json]] = {
    "status": _status,
    "stamp": stamp_of,
    "names": _names,
    "bytes": lambda path: digest_of_file(Path(path)),
}


def look(kind: str, path: str) -> Json:
    try:
        return _LOOKS[kind](path)
    except OSError as error:
        return error.errno


def still_hold(seen: Iterable[Json]) -> bool:
    """Each entry is a kind, a path, and how that looked."""
    return all(look(kind, path) == looked for kind, path, looked in seen)
