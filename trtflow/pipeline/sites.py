"""Where stages run: this machine's workers, or anything else that keeps the same contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from trtflow.pipeline.workers import Workers
from trtflow.signature import Json
from trtflow.stages.contract import Task
from trtflow.store.cache import Cache


@dataclass(frozen=True)
class Errand:
    """One run of a task."""

    task: Task
    scratch: Path
    log: Path
    watch: Json
    """The recipe's `deps`, for a task that reads the user's files."""
    started: Callable[[str | None], None]
    """Called once its turn has come, with the node's name on a cluster."""
    progress: Callable[[str], None]
    read_last_time: Callable[[], list[str]] = list
    """The user's files that it is likely to read."""


@dataclass(frozen=True)
class Bench:
    """A kind of machine that each variant is built, validated and timed on."""

    machine: Json
    gpu: str | None = None
    """On a cluster, its GPU's short name."""
    targets: tuple[str, ...] | None = None
    """What stands for `build.targets` there."""


class Site(Protocol):
    is_one_machine: bool

    @property
    def benches(self) -> list[Bench]: ...

    @property
    def installed(self) -> tuple[Mapping[str, str], Mapping[str, str]]:
        """The packages, and those of `model.python` if there is one."""

    @property
    def stopped(self) -> bool: ...

    def packages_for(self, task: Task) -> Mapping[str, str]: ...

    def execute(self, errand: Errand) -> Json:
        """The worker's reply. Its artifacts are then in the local cache."""

    def release_model(self) -> None: ...

    def stop(self) -> None: ...


class LocalSite:
    is_one_machine = True

    def __init__(self, workers: Workers, folder: Path, cache: Cache) -> None:
        self._workers, self._folder, self._cache = workers, folder, cache

    @cached_property
    def _described(self) -> tuple[Json, dict[str, str]]:
        return self._workers.describe()

    @property
    def benches(self) -> list[Bench]:
        return [Bench(self._described[0])]

    @property
    def installed(self) -> tuple[Mapping[str, str], Mapping[str, str]]:
        return self._described[0]["packages"], self._described[1]

    @property
    def stopped(self) -> bool:
        return self._workers.stopped

    def packages_for(self, task: Task) -> Mapping[str, str]:
        own, models = self.installed
        return models if task.stage.lane == "model" and models else own

    def execute(self, errand: Errand) -> Json:
        task, blobs = errand.task, self._cache.blobs.folder
        request = {
            "stage": task.stage.run.__module__,
            "settings": task.settings,
            "inputs": {name: [str(blobs / blob) for blob in names] for name, names in task.inputs.items()},
            "cache": str(self._cache.root),
            "folder": str(self._folder),
            "scratch": str(errand.scratch),
            "log": str(errand.log),
            "watch": errand.watch,
        }
        with self._workers.borrow(task.stage.lane, fresh=task.stage.needs_a_fresh_worker) as worker:
            errand.started(None)
            worker.send(request)
            if task.stage.lane == "model" and not task.needs_gpu:
                self._workers.preload_what_follows()
            return worker.receive(errand.progress, self._cache.keep)

    def release_model(self) -> None:
        if not self._described[0]["gpu"]:
            self._workers.retire("model")

    def stop(self) -> None:
        self._workers.stop()
