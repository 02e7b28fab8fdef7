"""Which stages run, and in what order."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from trtflow.errors import TrtflowError
from trtflow.pipeline import findings
from trtflow.pipeline.executor import Executor
from trtflow.pipeline.result import Result, StageRun
from trtflow.pipeline.session import Session
from trtflow.pipeline.shared import SharedStages
from trtflow.pipeline.sharing import UnavailableError
from trtflow.pipeline.timing import benchmark_candidate
from trtflow.pipeline.variant import Candidate
from trtflow.stages import baseline
from trtflow.stages.contract import NEEDS, ON_A_GPU, SHARED_BY_VARIANTS, stages_up_to
from trtflow.store.records import Record


class Flow:
    def __init__(self, session: Session, executor: Executor, result: Result, *, for_an_archive: bool = False) -> None:
        self._session, self._recipe, self._executor, self._result = session, session.recipe, executor, result
        self._site, self._wanted = session.site, stages_up_to(session.until)
        self._pinned = session.lock["variants"] if session.lock else {}
        needs_batches = any(variant["ranges_also_from"] for variant in self._pinned.values())
        if "precision" in self._wanted and needs_batches:
            self._wanted.add("reference")
        # An archive holds all that needs the model's code or data.
        if for_an_archive:
            self._wanted |= {"reference", *stages_up_to("precision")}
        self._begin()

    def _begin(self) -> None:
        recipe, executor, lock = self._recipe, self._executor, self._session.lock
        self._shared = SharedStages(recipe, executor, self._site, lock and lock["exporter"])
        self.candidates = [
            Candidate(name, bench, recipe, executor, self._shared, self._wanted, self._pinned.get(name))
            for name in self._session.variants
            for bench in self._site.benches
        ]

    def run(self, finish: Callable[[], None] = lambda: None) -> None:
        """`finish` comes after the last stage, and like any stage may find that a file is unavailable."""
        while True:
            try:
                self._run_once()
                return finish()
            except UnavailableError:
                # The stage that makes that file runs this time, and may give other bytes, which all later keys hold.
                self._executor.start_over()
                self._begin()

    @property
    def reference(self) -> Record:
        return self._shared.reference.result()

    def _run_once(self) -> None:
        with ThreadPoolExecutor(2 * len(self.candidates) + 2) as self._threads:
            try:
                self._run_shared_and_variants()
            except TrtflowError as error:
                for candidate in self.candidates:
                    self._record_error(candidate, error)
                self._site.stop()
            except UnavailableError:
                raise
            except BaseException:
                self._site.stop()
                raise

    def _run_shared_and_variants(self) -> None:
        self._shared.start(self._wanted, self._pinned or self._session.variants, self._threads, self._result)
        if "precision" in self._wanted:
            list(self._threads.map(self._settle, self.candidates))
        if "reference" in self._wanted:
            self._result.evidence = self._shared.reference.result().facts["evidence"]
        # Timing comes last, and on one machine in turns, so that nothing else competes for it.
        list((map if self._site.is_one_machine else self._threads.map)(self._time, self.candidates))

    def _record_error(self, candidate: Candidate, error: TrtflowError) -> None:
        # A failed gate is the verdict, whatever broke besides.
        if candidate.variant.verdict == "failed":
            candidate.variant.findings.append(str(error))
        elif not candidate.error:
            candidate.error, candidate.variant.verdict = error, "error"

    @contextlib.contextmanager
    def _catching(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except TrtflowError as error:
            self._record_error(candidate, error)

    def _settle(self, candidate: Candidate) -> None:
        with self._catching(candidate):
            candidate.settle(self._threads)

    def _time(self, candidate: Candidate) -> None:
        variant, settings, machine = candidate.variant, self._recipe.settings.benchmark, candidate.machine
        if candidate.build and not candidate.error:
            variant.fail(findings.missed_size(candidate.build.facts, settings.budget.engine_size))
        candidate.lacks_gpu |= "baseline" in self._wanted and not machine["gpu"]
        if not (settings.enabled and machine["gpu"]) or variant.verdict in ("failed", "error") or candidate.lacks_gpu:
            return
        with self._catching(candidate):
            if "benchmark" in self._wanted and candidate.build:
                benchmark_candidate(candidate, self._shared.reference.result())
            if "baseline" in self._wanted and not self._why_never("baseline", candidate):
                # The framework's trouble on the GPU is no fault of the engine's; its stage shows as failed.
                with contextlib.suppress(TrtflowError):
                    reference = self._shared.models_reference.result()
                    record = candidate.run(
                        baseline.task(self._recipe, variant.name, self._shared.export, reference, machine)
                    )
                    variant.baseline = record.facts if "rows" in record.facts else None

    def _why_never(self, stage: str, candidate: Candidate) -> str | None:
        if stage in ("benchmark", "baseline") and not self._recipe.settings.benchmark.enabled:
            return "the benchmark is off"
        if stage in ("validate", "benchmark", "baseline") and (candidate.lacks_gpu or not candidate.machine["gpu"]):
            return "no usable GPU"
        if stage == "baseline" and self._session.archive:
            return "the framework's model is not in the archive"
        if stage == "baseline" and self._shared.is_reshaped:
            return "after the cut or edit, the model does other work than the engine"
        return None

    def stages(self, unreached: str | None = None) -> list[StageRun]:
        """In order, with those that were left out. In a plan, `unreached` says what these would follow."""
        done = {(run.stage, run.variant, run.gpu if run.stage in ON_A_GPU else None) for run in self._executor.runs}
        for stage in (stage for stage in NEEDS if stage in self._wanted):
            for candidate in self.candidates:
                name = None if stage in SHARED_BY_VARIANTS else candidate.variant.name
                gpu = candidate.gpu if stage in ON_A_GPU else None
                if (stage, name, gpu) in done:
                    continue
                done.add((stage, name, gpu))
                run = StageRun(stage, name, "skipped", reason=self._why_never(stage, candidate), gpu=gpu)
                if unreached and not run.reason:
                    run.status, run.reason = "would run", unreached
                has_failed = candidate.variant.verdict == "failed"
                run.reason = run.reason or ("a gate failed" if has_failed else "the run could not get this far")
                self._executor.report(run, quietly=bool(candidate.error))
        order = list(NEEDS)
        return sorted(self._executor.runs, key=lambda run: (order.index(run.stage), run.variant or "", run.gpu or ""))
