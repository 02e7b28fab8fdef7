"""What a run of the user's code turned out to depend on, and whether that still holds."""

import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from trtflow.errors import StageError
from trtflow.pipeline.places import HUB, Anchors, Places, relative
from trtflow.signature import Json
from trtflow.store.files import digest_of_json, digest_of_text
from trtflow.store.fingerprints import Fingerprints
from trtflow.store.hub import HubModel
from trtflow.usercode import keras_settings, variables
from trtflow.usercode.sightings import LOOK

_UNKNOWABLE = "changed while the stage ran"


def digest_of_variable(name: str) -> str:
    return digest_of_json([name, variables.value_of(name)])


def state_of(kind: str, path: str, fingerprints: Fingerprints) -> object:
    if kind != "file":
        return LOOK[kind](path)
    # Python reads both line endings alike, and git on Windows swaps them.
    return digest_of_text(path) if path.endswith(".py") else fingerprints.digest(Path(path))


def _digest_of_syntax(path: str) -> str | None:
    """Of a module, without its comments and layout."""
    import ast

    try:
        with warnings.catch_warnings(action="ignore"):
            return digest_of_json(ast.dump(ast.parse(Path(path).read_bytes(), type_comments=True)))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


def _anchors_in(observed: list[Json]) -> Anchors:
    return {entry["name"]: entry["state"] for entry in observed if entry["kind"] == "anchor"}


class Dependencies:
    def __init__(self, places: Places, fingerprints: Fingerprints, packages: Mapping[str, str]) -> None:
        self._places, self._fingerprints, self._packages = places, fingerprints, packages

    def _state(self, kind: str, name: str) -> object:
        if kind == "package":
            return self._packages.get(name)
        if kind == "variable":
            return digest_of_variable(name)
        return state_of(kind, name, self._fingerprints)

    def _entry(self, sighting: Json, by_syntax: bool) -> Json:
        kind, path = sighting["kind"], sighting["path"]
        name = Path(relative(path, self._places.folder)).as_posix() if sighting["from_recipe"] else path
        # A node's own file, which only the node can look at.
        if "state" in sighting:
            return {"kind": kind, "name": name, "state": sighting["state"]}
        entry = {"kind": kind, "name": name, "state": self._state(kind, path)}
        if by_syntax and kind == "file" and sighting["is_code"] and (syntax := _digest_of_syntax(path)):
            entry["syntax"] = syntax
        # After hashing, so that the hash is known to be of the bytes that the stage saw.
        if LOOK[kind](path) == sighting["looked"]:
            return entry
        if kind == "file" and sighting["looked"] and not sighting["may_grow"]:
            raise StageError(f"{Path(path).name} changed while the stage was using it; run again")
        # Which of the two states the stage acted on is not known, so this record serves no later run.
        return {"kind": kind, "name": name, "state": _UNKNOWABLE}

    def record(self, read: Json, *, by_syntax: bool) -> list[Json]:
        """With `by_syntax`, a module counts as unchanged while only its comments and layout change."""
        entries = [self._entry(sighting, by_syntax) for sighting in read["paths"]]
        if any(os.path.isabs(entry["name"]) for entry in entries):
            entries += [{"kind": "anchor", "name": name, "state": at} for name, at in self._places.anchors.items()]
        entries += [{"kind": kind, "name": name, "state": self._state(kind, name)} for kind, name in read["consulted"]]
        return entries + [
            {"kind": "package", "name": name, "state": version, "direct": name in read["direct"]}
            for name, version in read["packages"].items()
        ]

    def _places_of(self, entry: Json, then: Anchors) -> list[str]:
        if entry["kind"] == "keras":
            return keras_settings.places()
        required, others = self._places.today(entry["name"], then)
        present = [path for path in others if path != required and os.path.lexists(path)]
        return [required, *present] if required else present or others[:1]

    def _holds_at(self, entry: Json, path: str) -> bool:
        if self._state(entry["kind"], path) == entry["state"]:
            return True
        return "syntax" in entry and _digest_of_syntax(path) == entry["syntax"]

    def _commits_elsewhere(self, observed: list[Json]) -> list[str]:
        """Pinned ones that this machine has no snapshot of. It would download the same files."""
        absent = (entry["name"] for entry in observed if entry["state"] is None and entry["kind"] == "file")
        models = (HubModel.pinned_by(name, self._places.anchors[HUB]) for name in absent)
        return [model.commit for model in models if model and not os.path.exists(model.snapshot)]

    def changes(self, observed: list[Json]) -> Iterator[str]:
        then, commits = _anchors_in(observed), self._commits_elsewhere(observed)
        for entry in observed:
            kind, name = entry["kind"], entry["name"]
            if any(commit in name for commit in commits) and os.path.isabs(name) and entry["state"] != _UNKNOWABLE:
                continue
            if kind in LOOK:
                if not all(self._holds_at(entry, path) for path in self._places_of(entry, then)):
                    # A package's file would not say which package.
                    yield (
                        "/".join(Path(name).parts[-2 if name.endswith("__init__.py") else -1 :])
                        or "the recipe's folder"
                    )
            elif kind != "anchor" and not self._holds_at(entry, name):
                yield name

    def files(self, observed: list[Json]) -> Iterator[tuple[str, str, str]]:
        """Each file of a record that holds: a name that says nothing of this machine, its path, and its hash."""
        then = _anchors_in(observed)
        for entry in observed:
            if entry["kind"] == "file" and entry["state"] not in (None, _UNKNOWABLE):
                path = self._places_of(entry, then)[0]
                name = self._places.portable(path) if os.path.isabs(entry["name"]) else entry["name"]
                yield name, path, str(("syntax" in entry and self._state("file", path)) or entry["state"])
