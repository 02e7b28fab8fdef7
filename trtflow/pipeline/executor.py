"""Keys, skips, runs and reports every stage the same way."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
import time
from pathlib import Path

from trtflow.errors import StageError, TrtflowError, disk_errors_explained
from trtflow.pipeline.lookups import Finder, Search
from trtflow.pipeline.observer import following
from trtflow.pipeline.provenance import Provenance
from trtflow.pipeline.result import StageRun
from trtflow.pipeline.session import Session
from trtflow.pipeline.sites import Errand
from trtflow.stages.contract import Task
from trtflow.store.locks import held
from trtflow.store.records import Record
from trtflow.units import now

_FROM_THE_ARCHIVE = "from the archive"


class Executor:
    """`run` blocks, and may be called from several threads. A task that comes up again is run and reported once."""

    def __init__(self, session: Session) -> None:
        self._recipe, self._site, self._cache = session.recipe, session.site, session.cache
        self._observer, self._sharing, self._archive = session.observer, session.sharing, session.archive
        self.finder = Finder(session.recipe, session.cache, session.sharing, session.force)
        self._turns: dict[tuple[str, str], threading.Lock] = {}
        self._served: dict[tuple[str, str], tuple[Record, StageRun]] = {}
        """By label and key."""
        self.start_over()

    def start_over(self) -> None:
        """What has been done stays done, and is listed again when it comes up."""
        self.runs: list[StageRun] = []
        self.listed: dict[tuple[str, str], tuple[Task, Record]] = {}
        self.provenance = Provenance(self._site, self.finder.deps["env"])

    def _search(self, task: Task) -> Search:
        return Search(self.finder, task, self._site.packages_for(task))

    def find(self, task: Task) -> Record | None:
        return self._find(self._search(task))

    def _find(self, search: Search) -> Record | None:
        record = self._archive.record_for(search.task, search.key, search.accepts) if self._archive else None
        if not record:
            return search.find()
        search.source = _FROM_THE_ARCHIVE
        return record

    def run(self, task: Task) -> Record:
        search = self._search(task)
        with self._turns.setdefault(name := (task.label, search.key), threading.Lock()):
            if name not in self._served or self._sharing.lacks_files(self._served[name][0]):
                self._served[name] = self._serve(search)
                self._observer.finished(self._served[name][1])
            record, run = self._served[name]
            if name not in self.listed:
                self.listed[name] = task, record
                self.runs.append(run)
                self.provenance.add(search, record)
        return record

    def _serve(self, search: Search) -> tuple[Record, StageRun]:
        run = StageRun.of(search.task)
        with disk_errors_explained():
            record = self._find(search) or self._make(search, run)
            search.served_by(record)
        # Those do not say which of the user's files they came from, and would hold for any.
        if search.source != _FROM_THE_ARCHIVE:
            self._sharing.offer(search.key, record, is_new=run.status == "ran")
        run.made, run.log = record.made, str(self._cache.blobs.folder / record.log)
        run.reason = search.source or run.reason
        if "skipped" in record.facts:
            run.status, run.reason = "skipped", record.facts["skipped"]
        return record, run

    def report(self, run: StageRun, *, quietly: bool = False) -> None:
        self.runs.append(run)
        if not quietly:
            self._observer.finished(run)

    def _make(self, search: Search, run: StageRun) -> Record:
        def wait() -> None:
            if self._site.stopped:
                raise StageError("interrupted")
            self._observer.waiting(f"another run of {search.task.label}")

        # Whoever holds the lock does the work; the others then find it done.
        with held(self._cache.root / "locks" / search.key, wait):
            if not (record := search.find()):
                self._sharing.require(search.task.blobs)
                run.status, run.reason = "ran", search.reason()
                record = self._execute(search, run)
                self._cache.records.add(search.key, record)
        return record

    def _execute(self, search: Search, run: StageRun) -> Record:
        task, scratch = search.task, Path(tempfile.mkdtemp(dir=self._cache.scratch))
        log, start = scratch / "stage.log", time.perf_counter()
        log.write_text(f"{task.label}: {run.reason}\n", "utf-8")

        def started(node: str | None) -> None:
            nonlocal start
            start, run.node = time.perf_counter(), node
            self._observer.started(task.label, run.reason or "")

        def progress(text: str) -> None:
            self._observer.progressed(task.label, text)

        watch = task.reads_users_files and self.finder.deps
        try:
            with disk_errors_explained(), following(self._observer, task.label, log):
                reply = self._site.execute(Errand(task, scratch, log, watch, started, progress, search.read_last_time))
            # Exporters read a module's text, comments and all. The other stages only run it.
            by_syntax = task.stage.name != "export"
            observed = search.dependencies.record(reply["read"], by_syntax=by_syntax) if reply["read"] else []
            run.seconds = round(time.perf_counter() - start, 2)
            origin = {"recipe": self._recipe.name, "stage": task.label, "history": self.finder.history.id}
            return Record(reply["artifacts"], reply["facts"], observed, self._keep_log(log), now(), origin)
        except TrtflowError as error:
            if self._site.stopped:
                raise
            said = self._recipe.unexpanded(str(error))
            message = self._recipe.explain(error.key, said) if error.key else f"{task.label}: {said}"
            run.status, run.reason, run.seconds = "failed", message, round(time.perf_counter() - start, 2)
            with contextlib.suppress(OSError):
                run.log = str(self._cache.blobs.folder / self._keep_log(log))
            self.report(run)
            raise type(error)(message) from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _keep_log(self, log: Path) -> str:
        # A copy, since the worker still has the file open.
        finished = log.with_name("finished.log")
        finished.write_text(self._recipe.unexpanded(log.read_text("utf-8", "replace")), "utf-8")
        return self._cache.keep(finished).name
