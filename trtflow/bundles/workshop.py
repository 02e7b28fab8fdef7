"""Runs a task in a worker without a recipe, so that a plan or a builder that crashes is an error message."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from trtflow.errors import disk_errors_explained
from trtflow.pipeline.sites import Errand, LocalSite
from trtflow.pipeline.workers import Workers
from trtflow.signature import Json
from trtflow.stages.contract import Task
from trtflow.store.cache import Cache
from trtflow.store.location import cache_root


class Workshop:
    def __init__(self, workers: Workers, cache: Cache) -> None:
        self.cache, self._site = cache, LocalSite(workers, Path.cwd(), cache)
        self.machine = workers.ask("engine", {"describe": "machine"})
        self.log = cache.scratch / "stage.log"

    def run(self, task: Task, progress: Callable[[str], None] = lambda text: None) -> Json:
        scratch = Path(tempfile.mkdtemp(dir=self.cache.scratch))
        return self._site.execute(Errand(task, scratch, self.log, None, lambda node: None, progress))

    def keep_log(self) -> Path:
        # A copy, since the worker still has the file open.
        return self.cache.keep(Path(shutil.copyfile(self.log, self.log.with_name("finished.log"))))


@contextlib.contextmanager
def workshop(device: int) -> Iterator[Workshop]:
    with disk_errors_explained(), Cache(cache_root()).in_use() as cache, contextlib.closing(Workers(device)) as workers:
        yield Workshop(workers, cache)
