"""Hashing, and writing files so that a reader never sees half of one."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trtflow.store.location import FORMAT

PARTIAL = ".partial"
_AS_FAR_AS_GIT_LOOKS = 8000
_MARKS_OF_TOOLS = (".trtflow", f"v{FORMAT}/memory", "pyvenv.cfg")
"""What an output folder, the cache and a virtual environment hold."""


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_text(path: str | Path, line_ending: bytes = b"\n") -> str | None:
    """As git would check it out with that line ending, which leaves a binary file as it is."""
    try:
        with open(path, "rb") as file:
            if b"\0" in file.read(_AS_FAR_AS_GIT_LOOKS):
                return digest_of_file(Path(path))
            file.seek(0)
            return hashlib.sha256(file.read().replace(b"\r\n", b"\n").replace(b"\n", line_ending)).hexdigest()
    except OSError:
        return None


def digest_of_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def users_names_in(folder: str | Path) -> list[str]:
    """Without hidden ones, and those that running trtflow or Python adds."""
    names = {name for name in os.listdir(folder) if not (name.startswith(".") or name.endswith(".lock"))}
    holds_results = "out" in names and any(Path(folder).glob("out/*/.trtflow"))
    return sorted(names - {"__pycache__", *["out"] * holds_results})


def _is_a_tools_own(entry: os.DirEntry[str]) -> bool:
    stem, suffix = os.path.splitext(entry.path)
    if not entry.is_dir():
        return suffix == ".lock" and any(os.path.exists(stem + recipe) for recipe in (".yaml", ".yml"))
    if entry.name == "out" and any(Path(entry).glob("*/.trtflow")):
        return True
    return any(os.path.exists(os.path.join(entry, mark)) for mark in _MARKS_OF_TOOLS)


def all_names_in(folder: str | Path) -> list[str]:
    """Hidden ones too. Without git's, bytecode, virtual environments, and trtflow's results, lock files and cache."""
    with os.scandir(folder) as entries:
        return sorted({entry.name for entry in entries if not _is_a_tools_own(entry)} - {".git", "__pycache__"})


def digest_of_listing(folder: str | Path, names_in: Callable[[str | Path], list[str]] = users_names_in) -> str | None:
    def described(name: str) -> Any:
        """A link's target may come and go while the folder stays as it is."""
        path = os.path.join(folder, name)
        return [name, "leads nowhere"] if os.path.islink(path) and not os.path.exists(path) else name

    try:
        return digest_of_json(list(map(described, names_in(folder))))
    except OSError:
        return None


def stamp_in(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def stamp_of(path: str | Path) -> list[int] | None:
    """What changes whenever a file's bytes do; None for a file that is not there."""
    try:
        return stamp_in(os.stat(path))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def absolute(path: str) -> str:
    """Normalised, unless a `..` follows a link: that leads to the folder above the link's target."""
    steps = path.split(os.sep) if os.pardir in path else []
    if any(
        step == os.pardir and os.path.islink(os.path.normpath(os.sep.join(steps[:i]))) for i, step in enumerate(steps)
    ):
        return str(Path(path).absolute())
    return os.path.abspath(path)


@contextlib.contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[Path]:
    """Yields `partial`, which is where the new file lies meanwhile, and where kill -9 leaves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial or path.with_name(f".{os.urandom(8).hex()}{PARTIAL}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, partial: Path | None = None) -> None:
    with replacing(path, partial) as file:
        file.write_bytes(content)


def _sealed(text: bytes) -> bytes:
    return b'{"sha256": "%s", "value": %s}' % (hashlib.sha256(text).hexdigest().encode(), text)


def sealed(value: Any) -> bytes:
    """JSON with a checksum, so that damage shows even where it leaves valid JSON."""
    return _sealed(json.dumps(value).encode())


def unsealed(content: bytes) -> Any:
    text = content.partition(b'"value": ')[2][:-1]
    return json.loads(text) if _sealed(text) == content else None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, sealed(value))


def read_json(path: Path) -> Any:
    """What `write_json` wrote, or None where it is missing or damaged: either way it is made again."""
    try:
        return unsealed(path.read_bytes())
    except FileNotFoundError:
        return None
