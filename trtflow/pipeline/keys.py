"""Cache keys, from content alone."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from trtflow.pipeline.places import Places
from trtflow.signature import Json
from trtflow.stages.contract import Task
from trtflow.store.files import digest_of_json

Parts = dict[str, str]
"""A hash for each named thing that a key is made of."""

_NEVER_IN_A_WORKER = {"cli", "report", "recipe", "lockfile", "search"}
_SECTIONS_WITH_PATHS = ("model", "data", "cleanup", "deps")
_NOT_FROM_THE_RECIPE = ("signature", "reference", "engine", "gpu")
STEERS_TENSORRT = "NVIDIA_TF32_OVERRIDE"


@functools.cache
def own_code() -> str:
    """Stands for every stage's version, and cannot be forgotten as a number to raise can."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for file in sorted(package.rglob("*.py"), key=str):
        if file.parts[len(package.parts)] not in _NEVER_IN_A_WORKER:
            digest.update(file.read_bytes())
    return digest.hexdigest()


def libraries_of(task: Task, packages: Mapping[str, str]) -> dict[str, str]:
    # ONNX Runtime, for one, is also installed under names such as onnxruntime_gpu.
    names = (name + suffix for name in task.stage.libraries for suffix in ("", "_gpu", " files"))
    return {name: packages[name] for name in names if name in packages}


def parts_of(task: Task, deps: Json, packages: Mapping[str, str], places: Places) -> Parts:
    named: dict[str, object] = {"trtflow": [own_code(), task.stage.run.__module__]}
    for section, value in (task.settings | ({"deps": deps} if task.reads_users_files else {})).items():
        value = places.unexpanded(value) if section in _SECTIONS_WITH_PATHS else value
        is_section = isinstance(value, dict) and section not in _NOT_FROM_THE_RECIPE
        named |= {f"{section}.{key}": item for key, item in value.items()} if is_section else {section: value}
    named |= libraries_of(task, packages)
    if task.stage.lane == "engine":
        named[STEERS_TENSORRT] = os.environ.get(STEERS_TENSORRT)
    for name, blobs in task.inputs.items():
        named[name] = [named.get(name), blobs]
    return {name: digest_of_json(value) for name, value in named.items()}
