"""The files and versions that a run's results came from, named so that they mean the same on any machine."""

import os
import platform
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from trtflow.engine.backends import MODULES
from trtflow.pipeline.dependencies import digest_of_variable
from trtflow.pipeline.lookups import Search
from trtflow.pipeline.places import HUB
from trtflow.pipeline.sites import Site
from trtflow.recipe.spelling import ELSEWHERE
from trtflow.store.blobs import digest_in_name
from trtflow.store.files import digest_of_json
from trtflow.store.hub import is_in_a_snapshot
from trtflow.store.records import Record
from trtflow.version import __version__

_FRAMEWORKS = ("torch", "torchvision", "timm", "transformers", "keras", "tf_keras", "tensorflow", "tensorflow_cpu")
_NOTABLE = {*_FRAMEWORKS, "tf2onnx"}
"""Listed whenever they were loaded. Other packages are, if a stage or the user's code imports them itself."""
GRAPHS = {"export": "<exported graph>", "cleanup": "<edited graph>"}
"""By stage. Each stands for the variables that the user's code read there, which may be secrets or anyone's own."""
_SET_BY_TRTFLOW = "KERAS_BACKEND"
_MODELS_PYTHON = "{} in model.python"
_MOST_FILES_LISTED = 16
_LARGEST_SETTINGS_FILE = 1024**2


def _is_a_librarys_own(name: str, path: str) -> bool:
    """Such as certificates or ~/.keras/keras.json, which differ between machines. The cache does go by them."""
    if name.startswith(HUB):
        return not is_in_a_snapshot(name)
    is_tucked_away = path.startswith(("/usr/share/", "/usr/lib/")) or f"{os.sep}." in os.path.dirname(path)
    is_small = os.path.isfile(path) and os.path.getsize(path) < _LARGEST_SETTINGS_FILE
    return name.startswith(f"{ELSEWHERE}/") and is_tucked_away and is_small and not name.endswith(".py")


def _group_of(name: str) -> str:
    """The outermost folder that the name itself has."""
    folders = name.split("/")[:-1]
    own = next((i for i, part in enumerate(folders) if not part.startswith(("..", "${", "~", HUB))), len(folders))
    return "/".join(folders[: own + 1] or ["."]) + "/"


def _as_one(digests: Collection[object]) -> str:
    return digest_of_json(sorted(map(str, digests)))


def _grouped(files: Mapping[str, Mapping[str, str]], digest_of: Callable[[str, str], str]) -> dict[str, str]:
    """A folder of many files other than code has one hash for them all."""
    groups: dict[str, dict[str, str]] = {}
    for name, by_path in files.items():
        digests = [digest_of(path, digest) for path, digest in by_path.items()]
        digest = digests[0] if len(digests) == 1 else _as_one(digests)
        groups.setdefault(name if name.endswith(".py") else _group_of(name), {})[name] = digest
    inputs: dict[str, str] = {}
    for group, members in groups.items():
        inputs |= members if len(members) <= _MOST_FILES_LISTED else {group: _as_one(members.items())}
    return inputs


class Provenance:
    def __init__(self, site: Site, variables: Collection[str]) -> None:
        packages, model_packages = site.installed
        self._has_own_python = bool(model_packages)
        self.installed: dict[str, str] = (
            dict(packages)
            | {
                MODULES[name]: version
                for bench in site.benches[::-1]
                for name, version in bench.machine["backends"].items()
            }
            | {_MODELS_PYTHON.format(name): version for name, version in model_packages.items()}
            | {"trtflow": __version__, "python": platform.python_version()}
        )
        self._used = {"trtflow", "python"}
        self._files: dict[str, dict[str, str]] = {}
        self._graphs: dict[str, str] = {}
        self.behind_graphs: dict[str, list[str]] = {}
        """The variables that each of the `GRAPHS` stands for."""
        self._variables = {f"${name}": digest_of_variable(name) for name in variables}

    def add(self, search: Search, record: Record) -> None:
        stage = search.task.stage
        # What only a GPU reads would make a lock file differ between a laptop and the machine that validates.
        if stage.name in ("benchmark", "baseline"):
            return
        packages = [entry for entry in record.observed if entry["kind"] == "package" and entry["state"]]
        names = {entry["name"] for entry in packages if entry.get("direct") or entry["name"] in _NOTABLE}
        names |= {name for name in search.libraries if " " not in name}
        names |= {MODULES[record.facts["backend"]]} if stage.name == "build" else set()
        self._used |= (
            set(map(_MODELS_PYTHON.format, names)) if stage.lane == "model" and self._has_own_python else names
        )
        read = [entry["name"] for entry in record.observed if entry["kind"] == "variable"]
        read = [name for name in read if f"${name}" not in self._variables and name != _SET_BY_TRTFLOW]
        # Only then, since a graph's constants may differ in their last bit from one CPU to another.
        if read and (graph := GRAPHS.get(stage.name)):
            self._graphs[graph], self.behind_graphs[graph] = digest_in_name(record.artifacts["graph"][0]), read
        for name, path, digest in search.dependencies.files(record.observed):
            if not _is_a_librarys_own(name, path):
                self._files.setdefault(name, {}).setdefault(str(Path(path)), digest)

    @property
    def versions(self) -> dict[str, str]:
        return {name: self.installed[name] for name in sorted(self._used, key=lambda name: (name != "trtflow", name))}

    @property
    def inputs(self) -> dict[str, str]:
        """Hashes by name."""
        return dict(sorted((self._variables | self._graphs | _grouped(self._files, lambda _, known: known)).items()))

    def if_files_had(self, digest_of: Callable[[str], str | None], name: str) -> str | None:
        """What `inputs` would hold under that name."""
        members = {member: paths for member, paths in self._files.items() if name in (member, _group_of(member))}
        return _grouped(members, lambda path, _: str(digest_of(path))).get(name)
