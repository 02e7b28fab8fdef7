"""Runs a recipe with some changes, as an ordinary cached run that publishes nothing."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trtflow.errors import StageError, TrtflowError
from trtflow.pipeline.executor import Executor
from trtflow.pipeline.flow import Flow
from trtflow.pipeline.observer import Observer
from trtflow.pipeline.result import Result
from trtflow.pipeline.session import Session, Share, session_for
from trtflow.pipeline.variant import Candidate
from trtflow.recipe.loading import Recipe, with_changes
from trtflow.search.options import Changes
from trtflow.signature import Json, Sizes
from trtflow.stages import race
from trtflow.stages.benchmark import workload
from trtflow.store.locks import held
from trtflow.store.records import Record

_UNTIMED = {"benchmark": False}


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    candidate: Candidate
    cleanup: Json

    @property
    def build(self) -> Record:
        assert self.candidate.build
        return self.candidate.build

    @property
    def has_passed(self) -> bool:
        return self.candidate.variant.verdict == "passed"

    @property
    def was_repaired(self) -> bool:
        return any(self.candidate.variant.decisions.values())

    @property
    def same_gate(self) -> Changes | None:
        """Ranks count as tied within the precision's own tolerance, which a recipe cannot set."""
        gates = self.candidate.gates
        return None if gates.to_measure["tie"] else {"validate.max_error": gates.max_error}


class Trials:
    """Several threads may build at once. `race` and `validate` time the GPU, and are for when none does."""

    def __init__(self, session: Session, start: Recipe, device: int, observer: Observer) -> None:
        self._session, self._start, self._device, self._observer = session, start, device, observer
        self._executor, self._machine = Executor(session), session.site.benches[0].machine
        self._under_way: list[Session] = []
        self._lock, self._is_stopped = threading.Lock(), False
        self._example: list[str] = []

    @contextlib.contextmanager
    def _opened(self, changes: Changes, seconds: float = math.inf) -> Iterator[tuple[Session, Executor]]:
        """After `seconds`, whatever it runs is interrupted."""
        recipe = with_changes(self._start, changes)
        with session_for(recipe, (), self._observer, device=self._device, share=Share()) as session:
            with self._lock:
                if self._is_stopped:
                    raise StageError("interrupted")
                self._under_way.append(session)
            alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), session.site.stop)
            try:
                alarm.start()
                yield session, Executor(session)
            finally:
                alarm.cancel()
                self._under_way.remove(session)

    def _run(self, session: Session, executor: Executor, until: str) -> tuple[Trial, Flow]:
        flow = Flow(replace(session, until=until), executor, result := Result(session.recipe.name))
        flow.run()
        if error := (candidate := flow.candidates[0]).error:
            raise error
        # Another run may prune the cache once that session has ended.
        self._session.cache.pin(candidate.build.blobs if candidate.build else ())
        return Trial(session.recipe, candidate, result.cleanup), flow

    def begin(self, shapes: list[Sizes]) -> Trial:
        """Builds and validates the starting point, and finds the inputs that all are timed on."""
        with self._opened(_UNTIMED) as (session, executor):
            trial, flow = self._run(session, executor, "benchmark")
            self._example = workload(session.recipe, flow.reference)[1]["example"]
            self._session.cache.pin(self._example)
            return self._compiled(trial, executor, shapes) if trial.has_passed else trial

    def build(
        self, changes: Changes, shapes: list[Sizes], only_with: str, *, is_validated: bool, seconds: float
    ) -> Trial | None:
        """None if the cleanup pass `only_with` finds nothing to change."""
        with self._opened(changes | _UNTIMED, seconds) as (session, executor):
            passes = self._run(session, executor, "cleanup")[0].cleanup["passes"]
            if any(each["pass"] == only_with and each.get("places") == 0 for each in passes):
                return None
            trial = self._run(session, executor, "benchmark" if is_validated else "build")[0]
            return self._compiled(trial, executor, shapes)

    def _compiled(self, trial: Trial, executor: Executor, shapes: list[Sizes]) -> Trial:
        course = {"shapes": shapes, "seconds": 0, "pipelined": False}
        executor.run(race.task([trial.build], course, self._example, self._machine))
        return trial

    def validate(self, changes: Changes) -> Trial:
        """With the benchmark and the budgets."""
        with self._opened(changes) as (session, executor):
            return self._run(session, executor, "benchmark")[0]

    def race(self, first: Trial, second: Trial, course: Json) -> Json:
        task = race.task([first.build, second.build], course, self._example, self._machine)
        # Searches that share a cache take turns.
        with held(self._session.cache.root / "locks" / f"race-{self._device}"):
            return self._executor.run(task).facts

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for session in list(self._under_way):
                with contextlib.suppress(TrtflowError):
                    session.site.stop()
