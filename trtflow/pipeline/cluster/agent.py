"""The part that runs on a node: it takes in files, runs one stage as a local run would, and hands back the result."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from trtflow.errors import MachineError, TrtflowError, disk_errors_explained
from trtflow.pipeline.cluster.luggage import Parcel, Parcels
from trtflow.pipeline.cluster.transfers import Batch, Receiver, batches
from trtflow.pipeline.dependencies import digest_of_variable, state_of
from trtflow.pipeline.keys import own_code
from trtflow.pipeline.sites import Errand, LocalSite
from trtflow.pipeline.workers import Workers
from trtflow.signature import Json
from trtflow.stages.contract import Task
from trtflow.store.cache import Cache
from trtflow.store.hub import hub_cache
from trtflow.store.location import cache_root, size_cap
from trtflow.store.upkeep import keep_within
from trtflow.usercode.sightings import UNFINISHED


def describe_node() -> tuple[str, Json]:
    with contextlib.closing(Workers(0)) as workers:
        return own_code(), workers.ask("engine", {"describe": "machine"})


class Agent:
    """A Ray actor that lives for one stage, and holds its CPUs or GPU for that long."""

    def __init__(self) -> None:
        self._resources = contextlib.ExitStack()
        self._progress, self._logged = "", 0

    def arrive(self, blobs: list[str]) -> Json:
        import ray

        with disk_errors_explained():
            self._cache = self._resources.enter_context(Cache(cache_root()).in_use())
            self._receiver, self._log = Receiver(self._cache, self._cache.scratch), self._cache.scratch / "stage.log"
            self._mirror = self._cache.scratch / "sent"
            self._log.touch()
            lacks = self._receiver.lacks(blobs)
        places = {"mirror": str(self._mirror), "hub": hub_cache(), "home": os.path.expanduser("~")}
        return {"node": ray.get_runtime_context().get_node_id(), "lacks": lacks} | places

    def take(self, batch: Batch) -> None:
        with disk_errors_explained():
            self._receiver.take(batch)

    def _unpack(self, parcels: Parcels) -> None:
        """Copies, since the user's code may write to its files."""
        for path, parcel in sorted(parcels.items()):
            place = Path(f"{self._mirror}{path}")
            place.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(parcel, Parcel):
                shutil.copyfile(self._cache.blobs.folder / parcel.blob, place)
                place.chmod(parcel.mode)
                os.utime(place, ns=(parcel.stamp[1],) * 2)
                continue
            Path(f"{self._mirror}{parcel}").mkdir(parents=True, exist_ok=True)
            # A link stays one, since `link/..` leads to another place than `folder/..` does.
            if not os.path.lexists(place):
                place.symlink_to(f"{self._mirror}{parcel}")

    def run(
        self,
        task: Task,
        folder: str,
        watch: Json,
        parcels: Parcels,
        variables: Mapping[str, str | None],
        machine: Json,
    ) -> tuple[Json, TrtflowError | None]:
        """The reply, which even after an error says what was `read`."""
        scratch = self._cache.scratch / "stage"
        environment = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
        watch = watch and watch | {"sent": str(self._mirror)}
        errand = Errand(task, scratch, self._log, watch, lambda node: None, self._note_progress)
        reply, failure = {"read": None}, None
        try:
            with disk_errors_explained(), contextlib.closing(Workers(0, environment, reused=False)) as workers:
                scratch.mkdir()
                self._unpack(parcels)
                _refuse_if_changed(workers, task, machine)
                reply = LocalSite(workers, Path(folder), self._cache).execute(errand)
        except TrtflowError as error:
            failure = error
            with contextlib.suppress(OSError, ValueError):
                reply["read"] = json.loads((scratch / UNFINISHED).read_bytes())
        return reply | {"read": reply["read"] and self._with_states(reply["read"])}, failure

    def _with_states(self, read: Json) -> Json:
        """Of what is this node's own, and which the command therefore cannot look at."""
        for seen in (seen for seen in read["paths"] if not Path(seen["path"]).is_relative_to(self._mirror)):
            seen["state"] = state_of(seen["kind"], seen["path"], self._cache.blobs.fingerprints)
        return read | {
            "variables": {name: digest_of_variable(name) for kind, name in read["consulted"] if kind == "variable"}
        }

    def _note_progress(self, text: str) -> None:
        self._progress = text

    def news(self) -> tuple[str, bytes]:
        """The progress, and what has been added to the log."""
        with self._log.open("rb") as log:
            log.seek(self._logged)
            added = log.read()
        self._logged += len(added)
        return self._progress, added

    def offer(self, names: list[str]) -> None:
        self._outgoing: Iterator[Batch] = batches((name, self._cache.blobs.folder / name) for name in names)

    def give(self) -> Batch | None:
        return next(self._outgoing, None)

    def leave(self) -> None:
        self._resources.close()
        keep_within(self._cache, size_cap())


def _refuse_if_changed(workers: Workers, task: Task, machine: Json) -> None:
    """The key holds the facts that this node gave earlier, so it must still have them."""
    if machine["gpu"]:
        found = workers.ask("engine", {"describe": "machine"})
    else:
        found = {"gpu": None, "packages": workers.ask(task.stage.lane, {"describe": "packages"})}
    if found["gpu"] != machine["gpu"]:
        raise MachineError(
            "this node has GPUs of several types; start one Ray node for each, with CUDA_VISIBLE_DEVICES"
        )
    if found["packages"] != machine["packages"]:
        raise MachineError("this node's packages have changed since the run began; run again")
