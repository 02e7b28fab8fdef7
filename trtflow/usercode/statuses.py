"""Notices what the user's code asks about a file without opening it, which raises no audit event."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from trtflow.usercode import sightings
from trtflow.usercode.hooks import replace_in_os

_KIND_OF_FIELD = {"st_size": "size"} | {f"st_{kind}{unit}": kind for kind in ("mtime", "ctime") for unit in ("", "_ns")}
_stat = os.stat
_paths: dict[tuple[int, int], set[str]] = {}
"""By device and inode, which is all that a status tells of its file."""
_searched: set[str] = set()


def _remember(path: sightings.AnyPath, status: os.stat_result) -> None:
    _paths.setdefault((status.st_dev, status.st_ino), set()).add(os.fsdecode(path))


def _paths_of(status: os.stat_result) -> set[str]:
    # Then it came from `os.scandir`, whose entries cannot be wrapped.
    if (status.st_dev, status.st_ino) not in _paths:
        for folder in {path for kind, path in list(sightings.paths) if kind == "folder"} - _searched:
            _searched.add(folder)
            shown = os.path.relpath(folder) if sightings.paths["folder", folder]["from_recipe"] else folder
            for name in os.listdir(folder) if os.path.isdir(folder) else ():
                with contextlib.suppress(OSError):
                    _remember(path := os.path.join(shown, name), _stat(path))
    return _paths.get((status.st_dev, status.st_ino), set())


def _wrap_lookup(name: str, is_watched: Callable[[sightings.AnyPath], bool]) -> None:
    look = getattr(os, name)

    @functools.wraps(look)
    def noting(path: Any, *arguments: Any, **options: Any) -> Any:
        # Resolving a path looks at every folder above it, and those say only where the project lies.
        is_resolving = "realpath" in sys._getframe(1).f_code.co_name
        if isinstance(path, int) or options.get("dir_fd") is not None or is_resolving or not is_watched(path):
            return look(path, *arguments, **options)
        sightings.note("presence", path)
        if isinstance(found := look(path, *arguments, **options), os.stat_result):
            _remember(path, found)
        return found

    replace_in_os(name, noting)


def _wrap_field(field: str, is_watched: Callable[[str], bool]) -> None:
    value_of = getattr(os.stat_result, field).__get__

    def noting(status: os.stat_result) -> Any:
        if is_watched(sys._getframe(1).f_code.co_filename):
            for path in _paths_of(status):
                sightings.note(_KIND_OF_FIELD[field], path)
        return value_of(status)

    setattr(os.stat_result, field, property(noting))


def watch(is_path_watched: Callable[[sightings.AnyPath], bool], is_reader_watched: Callable[[str], bool]) -> None:
    """The second is given the file of the code that reads a size or a time."""
    for name in ("stat", "lstat", "access"):
        _wrap_lookup(name, is_path_watched)
    for field in _KIND_OF_FIELD:
        _wrap_field(field, is_reader_watched)
