"""Notices the files, folders and variables that a worker reads, other than those of installed libraries."""

import functools
import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from trtflow.packages import installed_versions, providers_of
from trtflow.store import files
from trtflow.usercode import keras_settings, sightings, statuses, variables
from trtflow.usercode.hooks import when_imported

# Native code opens files unseen by audit hooks, so the Python calls that lead there are wrapped.
_NATIVE_READERS = {
    "safetensors": "safe_open",
    "torch.jit": "load",
    "torch.jit._serialization": "load",
    "h5py.h5f": "open",
}
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_ZIPPED_LIBRARY = os.path.join(os.path.dirname(_STANDARD_LIBRARY), "python{}{}.zip".format(*sys.version_info))
_BYTECODE = os.path.basename(cache_from_source("_.py"))[1:]
_HUB_CLIENT = f"{os.sep}huggingface_hub{os.sep}"
_KERAS_SETTINGS = keras_settings.places()
_WATCHERS = (__file__, statuses.__file__, variables.__file__)
_IMPORTS = re.compile(rb"(?m)^\s*(?:from\s+(\w+)|import\s+([\w., ]+))")

_not_the_users = tuple(
    os.path.join(folder, "")
    for folder in (*_SYSTEM_FOLDERS, _STANDARD_LIBRARY, _ZIPPED_LIBRARY, Path(__file__).parents[1])
)
_sent: tuple[str, ...] = ()
"""On a node, the folder with the files that were sent, which lies in its cache."""
_active = False
_written: set[str] = set()
_read_back: set[str] = set()
_appended_to: set[str] = set()
_modules: set[str] = set()
_read_as_data: set[str] = set()
_imported_by_the_user: set[str] = set()
roots_from_recipe: set[str] = set()
"""Folders that are on the module path because of where the recipe lies."""


def _is_installed(path: str) -> bool:
    return f"{os.sep}site-packages" in path or f"{os.sep}dist-packages" in path


def _is_bytecode_kept_apart(path: str) -> bool:
    """Under PYTHONPYCACHEPREFIX, that of the standard library lies outside it."""
    return bool(sys.pycache_prefix) and path.endswith(_BYTECODE)


def is_users(path: str) -> bool:
    return path.startswith(("/dev/shm/", *_sent)) or not (
        _is_installed(path) or os.path.join(path, "").startswith(_not_the_users)
    )


def _caller() -> str:
    """The file of the nearest caller outside the standard library and this package; empty for the import system."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename in _WATCHERS:
        frame = frame.f_back
    while frame and "importlib" not in (file := frame.f_code.co_filename):
        if not file.startswith("<frozen") and (_is_installed(file) or not file.startswith(_STANDARD_LIBRARY)):
            return file
        frame = frame.f_back
    return ""


def _is_users_code(file: str) -> bool:
    return os.path.isabs(file) and is_users(file)


def _asked_by_the_user() -> bool:
    return _active and _is_users_code(_caller())


def _was_to_be_sent(path: sightings.AnyPath) -> bool:
    """Here even a library's look counts, since it may find nothing where a local run would."""
    return bool(_sent) and os.path.abspath(os.fsdecode(path)).startswith(_sent)


def _note_read(path: object) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return
    absolute = files.absolute(os.fsdecode(path))
    if absolute in _written:
        _read_back.add(absolute)
    elif is_users(absolute) and not os.path.isdir(absolute) and not _is_bytecode_kept_apart(absolute):
        # Who is logged in to the hub changes no result, and a token's hash does not belong in a record.
        if not (absolute.endswith(("token", "tokens")) and _HUB_CLIENT in _caller()):
            sightings.depend_on(path)
        if absolute.endswith(".py") and _asked_by_the_user():
            _read_as_data.add(absolute)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active or event not in ("open", "os.mkdir", "os.listdir", "os.scandir") or isinstance(arguments[0], int):
        return
    absolute = files.absolute(os.fsdecode(arguments[0] or "."))
    if absolute in _KERAS_SETTINGS and not _asked_by_the_user():
        sightings.note("keras", absolute)
    elif event == "open" and arguments[2] & os.O_APPEND and arguments[2] & os.O_RDWR and _asked_by_the_user():
        _appended_to.add(absolute)
        _note_read(arguments[0])
    elif event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)):
        _written.add(absolute)
    elif event == "open":
        _note_read(arguments[0])
    # Imports and the hub list folders only to find a file, and that file is recorded.
    elif is_users(absolute) and "importlib" not in sys._getframe(1).f_code.co_filename and _HUB_CLIENT not in _caller():
        sightings.note("folder", arguments[0] or ".")


def _wrap_reader(attribute: str, module: ModuleType) -> None:
    if not hasattr(module, attribute):
        return
    reader: Callable[..., Any] = getattr(module, attribute)

    @functools.wraps(reader, updated=())
    def noting(*arguments: Any, **keywords: Any) -> Any:
        if _active:
            _note_read(next(iter((*arguments, *keywords.values())), None))
        return reader(*arguments, **keywords)

    setattr(module, attribute, noting)


def _is_lookup_watched(path: sightings.AnyPath) -> bool:
    if not _active:
        return False
    # Noting a path looks at it too.
    return _caller() not in (files.__file__, sightings.__file__) if _was_to_be_sent(path) else _asked_by_the_user()


def _is_status_watched(reader: str) -> bool:
    """Not for the rest of the standard library, which reads a file's time even to print a warning."""
    return _active and (_is_users_code(reader) or ("genericpath" in reader and _asked_by_the_user()))


def _is_imported_by_the_user() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return bool(_active and frame and _is_users_code(frame.f_code.co_filename))


def _note_what_would_shadow(name: str, folders: Sequence[str]) -> None:
    """The places that an import tries before the one where it finds the module."""
    for folder in folders:
        stem = os.path.join(os.path.relpath(folder) if folder in roots_from_recipe else folder, name.rpartition(".")[2])
        for candidate in (os.path.join(stem, "__init__.py"), f"{stem}.py"):
            if os.path.exists(candidate):
                return
            sightings.note("presence", candidate)


class _Imports:
    """First on the meta path."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if _is_imported_by_the_user():
            _note_what_would_shadow(name, path or sys.path)


class _FailedImports:
    """Last on the meta path. A module that is missing today may be there tomorrow, and change what the code does."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if _is_imported_by_the_user():
            sightings.consulted.add(("package", name.lower()))
            for folder in path or sys.path:
                sightings.note("presence", os.path.join(folder, name.rpartition(".")[2]))


def _note_module(name: str, file: str) -> None:
    stems = [os.path.join(root, *name.split(".")) for root in roots_from_recipe]
    is_from_recipe = any(file in (f"{stem}.py", os.path.join(stem, "__init__.py")) for stem in stems)
    if file not in _written:
        sightings.depend_on(os.path.relpath(file) if is_from_recipe else file)
    _modules.add(os.path.abspath(file))
    _note_what_would_shadow(name, getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", sys.path))


def _note_imports(source: bytes) -> None:
    """From the text, since importing a module that a library has loaded already asks no finder."""
    listed = (part.split() for match in _IMPORTS.findall(source) for part in b"".join(match).decode().split(","))
    for name in {words[0].partition(".")[0] for words in listed if words} - _imported_by_the_user:
        _imported_by_the_user.add(name)
        _note_what_would_shadow(name, sys.path)


def _never_run_users_bytecode() -> None:
    # A .pyc is trusted by size and whole seconds, which misses a quick edit; it would also hide the source.
    from_bytecode = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users(loader.path):
            return from_bytecode(loader, name)
        _note_module(name, loader.path)
        source = loader.get_data(loader.path)
        _note_imports(source)
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment,method-assign]


def _fork_by_default(multiprocessing: ModuleType) -> None:
    """Only a fork inherits the watchers, and from Python 3.14 on a DataLoader's workers would be none.

    After `set_start_method`, the user's code could no longer call it.
    """
    if sys.platform == "linux":
        multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")


@functools.cache
def _install(cache: Path) -> None:
    global _not_the_users
    _not_the_users += (os.path.join(cache, ""),)
    _never_run_users_bytecode()
    statuses.watch(_is_lookup_watched, _is_status_watched)
    variables.watch(_asked_by_the_user)
    for module, attribute in _NATIVE_READERS.items():
        when_imported(module, functools.partial(_wrap_reader, attribute))
    when_imported("multiprocessing", _fork_by_default)
    sys.meta_path.insert(0, _Imports)
    sys.meta_path.append(_FailedImports)
    sys.addaudithook(_audit)


def _counts(kind: str, path: str) -> bool:
    if kind in ("file", "folder", "tree", "keras"):
        return True
    is_implied = kind in ("presence", "size") and ("file", path) in sightings.paths
    return is_users(path) and path not in _written and not is_implied


def seen() -> dict[str, Any]:
    sightings.gather_from_forks()
    # What the code made for itself and kept, such as weights that it downloads once, it will only read next time.
    for path in _read_back:
        if is_users(path) and os.path.isfile(path):
            sightings.paths.pop(("file", path), None)
            sightings.depend_on(path)
    paths = [
        {"kind": kind, "path": path, "is_code": path in _modules - _read_as_data, "may_grow": path in _appended_to}
        | sighting
        for (kind, path), sighting in sorted(sightings.paths.items())
        if _counts(kind, path)
    ]
    loaded = {name.partition(".")[0] for name in list(sys.modules)} - {"trtflow"}
    used, direct = providers_of(loaded), providers_of(loaded & _imported_by_the_user)
    packages = {name: version for name, version in installed_versions().items() if name.partition(" ")[0] in used}
    return {"paths": paths, "consulted": sorted(sightings.consulted), "packages": packages, "direct": direct}


@contextmanager
def watching(cache: Path, scratch: Path, deps: dict[str, Any]) -> Iterator[None]:
    """`deps` names the `files` and the `env` variables that the recipe adds by hand, and on a node what was `sent`."""
    global _active, _sent
    _sent = (os.path.join(deps["sent"], ""),) if "sent" in deps else ()
    sightings.begin_stage(scratch)
    _install(cache)
    for path in deps["files"]:
        sightings.depend_on_tree(path)
    sightings.consulted.update(("variable", name) for name in deps["env"])
    _active = True
    try:
        yield
    except BaseException:
        _active = False
        if _sent:
            (scratch / sightings.UNFINISHED).write_text(json.dumps(seen()), "utf-8")
        raise
    finally:
        _active = False
