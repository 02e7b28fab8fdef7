"""Holds what a stage read on a node against this machine, so that a cluster gives what a local run would."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from trtflow.errors import RecipeError
from trtflow.pipeline.cluster.luggage import LISTINGS, Parcel, Parcels
from trtflow.pipeline.dependencies import digest_of_variable, state_of
from trtflow.signature import Json
from trtflow.store.fingerprints import Fingerprints
from trtflow.store.hub import hub_cache
from trtflow.usercode.sightings import LOOK
from trtflow.usercode.variables import ALL_NAMES, is_the_machines_own

_MACHINES_OWN = (
    *("/usr/", "/lib/", "/lib64/", "~/.netrc", "~/.aws/", "~/.ssh/", "~/.config/gcloud/"),
    *("~/.cache/huggingface/", "~/.cache/matplotlib/", "~/.config/matplotlib/"),
)
"""The system's files, credentials and the caches of libraries, which no two machines have alike."""


def _below(path: str, folder: str) -> str | None:
    return path.removeprefix(folder) or os.sep if Path(path).is_relative_to(folder) else None


def missed(read: Json, mirror: str) -> Iterator[tuple[str, str]]:
    """The kind and path of each thing that this machine has, and the node was not sent."""
    for seen in read["paths"]:
        if path := _below(seen["path"], mirror):
            here = LOOK[seen["kind"]](path)
            if here and (not seen["looked"] or (seen["kind"] in LISTINGS and here != seen["looked"])):
                yield seen["kind"], path


def _as_if_here(seen: Json, node: Json, parcels: Parcels) -> Json:
    if path := _below(seen["path"], node["mirror"]):
        if seen["kind"] in ("mtime", "ctime") and seen["looked"] != LOOK[seen["kind"]](path):
            raise RecipeError(f"your code goes by the {seen['kind']} of {path}, which its copy on a node does not keep")
        parcel = parcels.get(path) if seen["kind"] == "file" else None
        # A file counts as it was when it was packed, so that an edit since then is noticed.
        return seen | {"path": path, "looked": parcel.stamp if isinstance(parcel, Parcel) else LOOK[seen["kind"]](path)}
    for theirs, ours in ((node["hub"], hub_cache()), (node["home"], os.path.expanduser("~"))):
        if path := _below(seen["path"], theirs):
            return seen | {"path": os.path.normpath(ours + path), "from_recipe": False}
    return seen | {"from_recipe": False}


def _refuse_other_files(paths: list[Json], fingerprints: Fingerprints) -> None:
    for seen in (seen for seen in paths if "state" in seen):
        path = seen["path"]
        if path.startswith((*map(os.path.expanduser, _MACHINES_OWN), hub_cache())):
            continue
        here = state_of(seen["kind"], path, fingerprints)
        if here and here != seen["state"]:
            found = "something else" if seen["state"] else "nothing"
            raise RecipeError(
                f"your code reads {path} by its absolute path, and the node has {found} there. "
                "Put the same there, or give the path in `model.args` or from the recipe's folder, so that it is sent."
            )


def declare(read: Json, node: Json, parcels: Parcels, sent: Collection[str], fingerprints: Fingerprints) -> Json:
    """`read` as a worker here would have given it. `sent` names the variables that went along."""
    if ALL_NAMES in read["variables"]:
        raise RecipeError("your code goes through all environment variables, and a node has others; read them by name")
    for name, digest in read["variables"].items():
        if not (name in sent or is_the_machines_own(name)) and digest != digest_of_variable(name):
            raise RecipeError(
                f"your code reads ${name}, which has another value on the node. List it under `deps.env` to send it."
            )
    paths = [_as_if_here(seen, node, parcels) for seen in read["paths"]]
    _refuse_other_files(paths, fingerprints)
    return read | {"paths": paths}
