"""The user's files that go to a node, where they keep their whole paths below one folder, the mirror.

What the recipe names and the small files around it go at once. Anything else goes once a stage has missed it.
"""

import os
import stat
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trtflow.errors import RecipeError
from trtflow.pipeline.keys import STEERS_TENSORRT
from trtflow.pipeline.places import HUB, Places
from trtflow.signature import Json
from trtflow.stages.contract import Task
from trtflow.store.files import absolute, all_names_in, stamp_of, users_names_in
from trtflow.store.fingerprints import Fingerprints
from trtflow.store.hub import HubModel

MOST_FILES, MOST_BYTES = 200_000, 100 * 1024**3
_SMALL_FILE, _SMALL_FILES_AT_ONCE, _SMALL_BYTES_AT_ONCE = 1024**2, 2000, 64 * 1024**2
LISTINGS = ("folder", "tree")
_SECTIONS_WITH_PATHS = ("model", "data", "cleanup", "validate")


@dataclass(frozen=True)
class Parcel:
    blob: str
    mode: int
    stamp: list[int]


Parcels = Mapping[str, Parcel | str]
"""By absolute path. A folder has its own path, or the one that it links to."""


def _entries(folder: str, *, hidden: bool = False) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in (all_names_in if hidden else users_names_in)(folder)]
    except OSError:
        return []


def _tree(root: str, *, hidden: bool = False) -> Iterator[str]:
    """The nearest first, without virtual environments. Links are followed, but not in a circle."""
    pending, walked = deque([root]), set[str]()
    while pending:
        yield (path := pending.popleft())
        if os.path.isdir(path) and os.path.realpath(path) not in walked:
            walked.add(os.path.realpath(path))
            pending += [] if os.path.exists(os.path.join(path, "pyvenv.cfg")) else _entries(path, hidden=hidden)


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _file_of(text: str) -> str:
    source = text.rpartition(":")[0]
    return source if source.endswith(".py") else text


def _moved(value: Json, mirror: str) -> Json:
    if isinstance(value, dict):
        return {key: _moved(item, mirror) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, mirror) for item in value]
    is_a_path = isinstance(value, str) and os.path.isabs(value) and value.strip("/") and os.path.exists(_file_of(value))
    return mirror + value if is_a_path else value


class Luggage:
    """For one recipe's run. What one stage missed, the later ones get at once."""

    def __init__(self, places: Places, fingerprints: Fingerprints) -> None:
        self._places, self._fingerprints = places, fingerprints
        self._lock, self._misses = threading.Lock(), Counter[tuple[str, str]]()
        self._missed: dict[str, None] = {}
        self._has_sent_the_hub_model = False

    def _absolute(self, path: str) -> str:
        return absolute(os.path.join(self._places.folder, path))

    def _small_files(self, root: str) -> Iterator[str]:
        room = _SMALL_BYTES_AT_ONCE
        for _, path in zip(range(_SMALL_FILES_AT_ONCE), _tree(root), strict=False):
            if (size := (stamp_of(path) or [0])[0]) <= min(_SMALL_FILE, room):
                room -= size
                yield path

    def _hub_model(self, model: Json) -> Iterator[str]:
        """This machine's snapshot, if it has one, since that is what a local run would take."""
        local = HubModel(self._places.anchors[HUB], model["hub"], model["revision"])
        if os.path.isdir(local.snapshot):
            self._has_sent_the_hub_model = True
            yield from (str(local.pointer), *_tree(str(local.snapshot)), *_tree(str(local.known_absences)))

    def _named(self, task: Task, deps: Json) -> Iterator[str]:
        settings = task.settings
        model = settings.get("model", {})
        whole = [*map(model.get, ("path", "weights", "hub")), (settings.get("data") or {}).get("path")]
        whole += [*settings.get("build", {}).get("plugins", ()), *settings.get("engine", {}).get("plugins", ())]
        for path in (self._absolute(_file_of(text)) for text in whole if text):
            yield from _tree(path)
            # Such as model.onnx.data.
            yield from (
                entry for entry in _entries(os.path.dirname(path)) if entry.startswith((f"{path}.", f"{path}_"))
            )
        for path in deps["files"]:
            yield from _tree(self._absolute(path), hidden=True)
        if model.get("hub"):
            yield from self._hub_model(model)
        texts = [text for section in _SECTIONS_WITH_PATHS for text in _texts_in(settings.get(section))]
        yield from (self._absolute(_file_of(text)) for text in texts if os.path.isabs(text) and text.strip("/"))
        code = [_file_of(text) for text in texts if ":" in text]
        sources = [self._absolute(source) for source in code if source.endswith(".py")]
        for folder in dict.fromkeys([self._places.folder, *map(os.path.dirname, sources)]) if code else ():
            yield from self._small_files(folder)
        yield from sources

    def pack(self, task: Task, deps: Json, likely: Iterable[str]) -> Parcels:
        """Without `deps`, the task reads nothing of the user's."""
        if not deps:
            return {self._places.folder: self._places.folder}
        with self._lock:
            missed = list(self._missed)
        inside = [path for path in likely if self._places.is_in_the_project(path)]
        stamps: dict[str, list[int]] = {}
        size = 0
        for paths in ([self._places.folder], self._named(task, deps), missed, inside):
            for path in paths:
                if path not in stamps and (stamp := stamp_of(path)):
                    stamps[path], size = stamp, size + stamp[0]
                if len(stamps) > MOST_FILES or size > MOST_BYTES:
                    raise RecipeError(
                        f"--ray sends a stage at most {MOST_FILES:,} files and 100 GiB, and {os.path.dirname(path)} "
                        "takes it past that; name a smaller part in the recipe"
                    )
        parcels: dict[str, Parcel | str] = {}
        for path, stamp in stamps.items():
            if os.path.isdir(path):
                parcels[path] = os.path.realpath(path) if os.path.islink(path) else path
            elif digest := self._fingerprints.digest(Path(path)):
                parcels[path] = Parcel(f"{digest}.sent", stat.S_IMODE(os.stat(path).st_mode), stamp)
        return parcels

    def add_missed(self, kind: str, path: str) -> None:
        """From the third miss of a kind of file in a folder on, all such go, since each miss costs another run."""
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
        with self._lock:
            self._misses[folder, suffix] += 1
            wanted = [path, *(_entries(path, hidden=kind == "tree") if kind in LISTINGS else ())]
            if suffix and self._misses[folder, suffix] > 2:
                wanted += [entry for entry in _entries(folder) if entry.endswith(suffix)]
            # For a package, or for a module whose neighbours are likely to follow.
            code = self._small_files(path) if os.path.isdir(path) else _entries(folder) if suffix == ".py" else ()
            self._missed |= dict.fromkeys([*wanted, *(entry for entry in code if entry.endswith(".py"))])

    def variables(self, deps: Json, mirror: str) -> dict[str, str | None]:
        """Those that the recipe or a key names, with their folders in the mirror."""
        sent = {name: os.environ.get(name) for name in (*deps["env"], *self._places.variables)} if deps else {}
        sent[STEERS_TENSORRT] = os.environ.get(STEERS_TENSORRT)
        sent |= {name: _moved(sent[name], mirror) for name in self._places.variables if name in sent}
        return sent | ({"HF_HUB_CACHE": mirror + self._places.anchors[HUB]} if self._has_sent_the_hub_model else {})


def in_the_mirror(task: Task, deps: Json, mirror: str) -> tuple[Task, Json]:
    settings = dict(task.settings)
    settings |= {section: _moved(settings[section], mirror) for section in _SECTIONS_WITH_PATHS if section in settings}
    for section in (section for section in ("build", "engine") if "plugins" in settings.get(section, ())):
        settings[section] = settings[section] | {"plugins": _moved(settings[section]["plugins"], mirror)}
    return replace(task, settings=settings), _moved(deps, mirror)
