"""Notes each path that the command itself reads, lists, writes or asks about, as it was just before.

It listens to Python, so no other code has to declare what it depends on. There is one witness, once, in a process.
"""

import errno
import functools
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

from trtflow.pipeline.replay.looks import look
from trtflow.signature import Json
from trtflow.store.files import stamp_of
from trtflow.store.fingerprints import has_settled
from trtflow.usercode.hooks import replace_in_os

_LISTINGS = ("os.listdir", "os.scandir")
_PATHS_IN_EVENT = {"open": 1, "os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.utime": 1}
_MOST_FRESH_BYTES = 8 * 1024**2
_COST_OF_OPENING = 16 * 1024
"""In bytes that could be hashed meanwhile."""

seen: dict[tuple[str, str], Json] = {}
"""By kind and path."""
used: set[str] = set()
"""The records that were marked as used."""

_has_seen_all = False
_records = ""
_began = _fresh_bytes = 0
_thread = threading.local()


def give_up() -> None:
    """For a run that depends on more than this process's files."""
    global _has_seen_all
    _has_seen_all = False


def has_seen_all() -> bool:
    return _has_seen_all


def _note(kind: str, path: str) -> None:
    if (kind, path) not in seen:
        seen.setdefault((kind, path), look(kind, path))


def _note_bytes_if_fresh(path: str) -> None:
    """Such a file may change again under the same stamp. Every replay will hash it, so there is a limit."""
    global _fresh_bytes
    if ("bytes", path) in seen or not (stamp := stamp_of(path)) or has_settled(stamp) or not os.path.isfile(path):
        return
    _fresh_bytes += stamp[0] + _COST_OF_OPENING
    _note("bytes", path) if _fresh_bytes <= _MOST_FRESH_BYTES else give_up()


def _note_event(event: str, path: str) -> None:
    if event in _LISTINGS:
        _note("names", path)
    # A record's times say only when it was last used.
    elif path.startswith(_records) and event in ("stat", "stamp", "open", "os.utime"):
        if event == "open":
            _note("bytes", path)
        elif event == "os.utime":
            used.add(path)
    else:
        _note("status", path)
        if event == "open" and seen["status", path] != errno.ENOENT:
            _note_bytes_if_fresh(path)
        # A folder's times count where they are asked for.
        if event == "stamp" and os.path.isdir(path):
            _note("stamp", path)


def _notice(event: str, given: Any) -> None:
    # Noting a path raises the very events that lead here.
    if not _has_seen_all or isinstance(given, int) or getattr(_thread, "is_noting", False):
        return
    _thread.is_noting = True
    try:
        _note_event(event, os.fsdecode(given or "."))
    except (OSError, ValueError, TypeError):
        give_up()
    finally:
        _thread.is_noting = False


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _has_seen_all or not (event in _PATHS_IN_EVENT or event in _LISTINGS):
        return
    # Modules are noted by their source, at the end.
    if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
        for path in arguments[: _PATHS_IN_EVENT.get(event, 1)]:
            _notice(event, path)


def _wrap_lookup(name: str) -> None:
    """These raise no audit event."""
    lookup = getattr(os, name)

    @functools.wraps(lookup)
    def noting(path: Any, *arguments: Any, **options: Any) -> Any:
        _notice("stamp" if sys._getframe(1).f_code is stamp_of.__code__ else "stat", path)
        return lookup(path, *arguments, **options)

    replace_in_os(name, noting)


def begin(records: Path) -> None:
    """`records` is their folder in the cache."""
    global _has_seen_all, _records, _began
    _has_seen_all, _records, _began = True, os.path.join(records, ""), time.time_ns()
    for name in ("stat", "lstat", "access", "readlink"):
        _wrap_lookup(name)
    sys.addaudithook(_audit)


def end() -> bool:
    """Returns whether `seen` is all that the run depended on."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    stamps = filter(None, map(stamp_of, (sys.executable, *filter(None, files))))
    # A fresh module may have changed since it was imported.
    is_complete = all(has_settled(stamp, _began) for stamp in stamps) and _has_seen_all
    give_up()
    return is_complete
