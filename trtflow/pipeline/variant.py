"""One variant from the clean graph to its verdict on accuracy: rewrite, check, build, validate, repair, locate."""

from __future__ import annotations

import contextlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from trtflow.accuracy.golden_verdict import describe_failure, judged
from trtflow.errors import RecipeError, TrtflowError, UnusableGpuError
from trtflow.pipeline import before_lowering, findings
from trtflow.pipeline.executor import Executor
from trtflow.pipeline.gates import Gates
from trtflow.pipeline.repair import smallest_passing_set
from trtflow.pipeline.result import Variant
from trtflow.pipeline.shared import SharedStages
from trtflow.pipeline.sites import Bench
from trtflow.precision.kinds import KINDS
from trtflow.signature import Json
from trtflow.stages import build, check, golden, locate, precision, trial, validate
from trtflow.stages.contract import NEEDS, Task
from trtflow.store.blobs import digest_in_name
from trtflow.store.records import Record

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe

_MOST_REPAIRS = 4
_MARGIN = 0.9
"""A search sees few batches, so it aims below the gate, for the others to pass too."""
_CASES_PER_TRIAL = 2


class Candidate:
    """A variant on its way to one kind of machine, with the artifacts that may be published."""

    def __init__(
        self,
        name: str,
        bench: Bench,
        recipe: Recipe,
        executor: Executor,
        shared: SharedStages,
        wanted: Collection[str],
        pinned: Json,
    ) -> None:
        """`pinned` is this variant's part of a lock file. Its decisions then stand, and nothing is searched for."""
        if pinned:
            recipe = recipe.with_build(backend=pinned["backend"], repair=False)
        if bench.targets is not None:
            recipe = recipe.with_build(targets=list(bench.targets))
        self.recipe, self._executor, self.machine, self.gpu = recipe, executor, bench.machine, bench.gpu
        self._shared, self._wanted = shared, wanted
        self.variant = Variant(name)
        self.precision: Record | None = None
        self.build: Record | None = None
        self.golden: list[str] = []
        self.reproduction: list[str] = []
        self.error: TrtflowError | None = None
        self.lacks_gpu = False
        self._raised: list[str] = list(pinned["raised"]) if pinned else []
        self._extra_cases: list[int] = list(pinned["ranges_also_from"]) if pinned else []
        """Batches of the reference that ranges are measured on too."""
        self._trials, self._is_apart = 0, False

    def run(self, task: Task) -> Record:
        """Work on the CPU is the same for every GPU, until a failure on one sets them apart."""
        return self._executor.run(replace(task, gpu=self.gpu) if task.needs_gpu or self._is_apart else task)

    def settle(self, threads: ThreadPoolExecutor) -> None:
        settings = self.recipe.settings
        brought_in = [
            *self._shared.cleanup.facts["precisions"],
            *["fp16"] * ("float16" in settings.build.io_types.values()),
        ]
        self.gates = Gates(settings.validation, [self.variant.name, *brought_in])
        self.variant.max_error = self.gates.max_error
        advice: list[str] = []
        try:
            for attempt in range(_MOST_REPAIRS + 1):
                self._attempt(threads, f"repair {attempt}" if attempt else None)
                advice = advice or findings.held_exactly(self._first_failure())
                if attempt == _MOST_REPAIRS or not self._repair():
                    break
        finally:
            if failure := self._first_failure():
                self._explain(failure)
        self.variant.findings += advice
        if self._raised and not failure:
            self.variant.findings.append(findings.SEARCHED)
        if failure:
            self._locate(failure)
        elif any(comparison["stage"] == "build" for comparison in self.variant.accuracy):
            self._try_golden_samples()

    def _try_golden_samples(self) -> None:
        """The last gate on accuracy, since it needs what both `check` and `build` made."""
        variant, rows = self.variant, []
        if self.build and self.golden:
            rows = self.run(golden.task(variant.name, self.build, self.golden, self.machine)).facts["rows"]
        variant.verdict = "passed"
        if failure := describe_failure(judged(rows, self.gates.for_golden(variant.accuracy))):
            way_out = "Raise validate.max_error, or set publish.golden to `data` or `false`."
            variant.fail([f"`trtflow verify` would refuse the engine: on a golden sample {failure}. {way_out}"])

    def _rewriting(self, raised: Collection[str], subject: str | None) -> Task:
        name = self.variant.name
        return precision.task(self.recipe, name, self._shared.cleanup, self._measured, raised, subject)

    def _attempt(self, threads: ThreadPoolExecutor, subject: str | None) -> None:
        variant = self.variant
        variant.accuracy, variant.findings = [], []
        variant.decisions = {"raised": sorted(self._raised), "ranges_also_from": list(self._extra_cases)}
        extra = trial.on_cases(self._shared.reference.result(), self._extra_cases)[1] if self._extra_cases else []
        self._measured = self._shared.measurements(variant.name, extra[::2])
        self.precision = graph = self.run(self._rewriting(self._raised, subject))
        variant.precision = {key: value for key, value in graph.facts.items() if key != "candidates"}
        variant.precision["sha256"] = digest_in_name(graph.artifacts["graph"][0])
        building = threads.submit(self._build_and_validate, graph, subject)
        try:
            if "check" in self._wanted:
                self._check(graph, subject)
        except RecipeError:
            # An operator that ONNX Runtime lacks leaves no reference, but TensorRT's list of blockers says more.
            building.result()
            raise
        finally:
            building.exception()
        if validated := building.result():
            self._is_apart |= self._judge("build", validated)

    def runnable(self, built: Record) -> Record:
        """Only the recipe may let code be loaded, and never a record, which can come from another machine."""
        settings = self.recipe.settings
        own = settings.build.model_dump(include={"plugins", "version_compatible"})
        return replace(built, facts=built.facts | own | {"runtime": settings.runtime.for_the_engine()})

    def _build_and_validate(self, graph: Record, subject: str | None) -> Record | None:
        name, machine = self.variant.name, self.machine
        if "build" not in self._wanted:
            return None
        built = self.run(build.task(self.recipe, name, graph, machine).about(subject))
        self.variant.build = {key: value for key, value in built.facts.items() if key != "signature"}
        self.build = self.runnable(built)
        if "validate" not in self._wanted:
            return None
        try:
            if not machine["gpu"]:
                raise UnusableGpuError(f"no usable GPU: {machine['no_gpu']}")
            reference = self._shared.reference.result()
            return self.run(validate.task(name, self.build, reference, self.gates.to_measure, machine).about(subject))
        except UnusableGpuError as error:
            self.lacks_gpu = True
            self.variant.findings.append(f"the engine was built but has never run ({error})")
            return None

    def built_in_fp16(self, subject: str) -> Record:
        """To be timed beside this variant. It is neither validated nor published."""
        shared, name = self._shared, self.variant.name
        rewriting = precision.task(self.recipe, "fp16", shared.cleanup, shared.measurements("fp16", []), [], subject)
        building = build.task(self.recipe, "fp16", self.run(replace(rewriting, variant=name)), self.machine)
        return self.runnable(self.run(replace(building, variant=name, subject=subject)))

    def _judge(self, stage: str, measured: Record) -> bool:
        """Returns whether that stage's result diverges."""
        return self._record(self.gates.judge(stage, measured.facts))

    def _record(self, comparison: Json) -> bool:
        accuracy = [*(each for each in self.variant.accuracy if each["stage"] != comparison["stage"]), comparison]
        self.variant.accuracy = sorted(accuracy, key=lambda entry: list(NEEDS).index(entry["stage"]))
        return comparison["passed"] is False

    def _check(self, graph: Record, subject: str | None) -> None:
        """Earlier graphs are checked on every batch only after a failure, to find where it starts."""
        shared, gates, reference = self._shared, self.gates.to_measure, self._shared.reference.result()

        def diverges(stage: str, record: Record, reference: Record, gates: Json) -> bool:
            return self._judge(stage, self.run(check.task(record, reference, gates, name, f"after {stage}")))

        name, inputs = self.variant.name, self.recipe.settings.publish.golden
        checked = self.run(check.task(graph, reference, gates, name, subject, inputs))
        self.golden = checked.artifacts.get(check.GOLDEN[inputs], [])
        failed = self._judge("precision", checked) and diverges("cleanup", shared.cleanup, reference, gates)
        # A reference that was derived from the exported graph is only as right as that graph.
        if failed or shared.is_reshaped:
            own = gates | {"task": None} if shared.is_reshaped else gates
            diverges("export", shared.export, shared.models_reference.result(), own)
        is_lowered = KINDS[name].is_reduced and (self._first_failure() or {}).get("stage") not in ("export", "cleanup")
        if is_lowered and (found := before_lowering.failures(self.recipe, shared, self._executor.run)):
            self.variant.findings.append(before_lowering.NOTE)
            for comparison in found:
                self._record(comparison)

    def _first_failure(self) -> Json:
        return next((comparison for comparison in self.variant.accuracy if comparison["passed"] is False), None)

    def _builder(self, failure: Json) -> Json:
        on_gpu = failure["stage"] == "build"
        return build.builder_settings(self.recipe, self.variant.name, self.machine) if on_gpu else None

    def _repair(self) -> bool:
        """Returns whether there is something new to try."""
        failure, kind = self._first_failure(), KINDS[self.variant.name]
        if not (failure and failure["stage"] in ("precision", "build") and kind.is_reduced and self.precision):
            return False
        if not self.recipe.settings.build.repair:
            return False
        reference, rows = self._shared.reference.result(), findings.worst_first(failure)
        cases = list(dict.fromkeys(row["case"] for row in rows))[:_CASES_PER_TRIAL]
        # An overflow on a sample that the ranges did not see needs no search.
        unseen = [case for case in cases if case not in self._extra_cases]
        if unseen and "NaN" in rows[0].get("fault", ""):
            self._extra_cases += unseen
            return True
        if not rows or (failure["task"] and not failure["task"]["passed"]):
            cases = list(range(len(reference.facts["cases"])))
        gates = self.gates.to_measure | ({} if len(cases) == len(reference.facts["cases"]) else {"task": None})

        def passes(raised: list[str], margin: float = _MARGIN) -> bool:
            self._trials += 1
            rewriting = self._rewriting([*self._raised, *raised], f"trial {self._trials}")
            measured = self.run(trial.task(rewriting, reference, cases, gates, self._builder(failure)))
            return bool(self.gates.judge(failure["stage"], measured.facts, margin)["passed"])

        # If the same graph passes when it is built again, precision is not what is wrong with this engine.
        if failure["stage"] == "build" and passes([], margin=1.0):
            return False
        found = smallest_passing_set(self.precision.facts["candidates"], passes)
        self._raised += found or []
        return bool(found)

    def _explain(self, failure: Json) -> None:
        variant = self.variant
        variant.diverges_at = failure["stage"]
        variant.fail([findings.explain_divergence(failure, self._shared.export.facts)])

    def _locate(self, failure: Json) -> None:
        shared, rows = self._shared, [row for row in findings.worst_first(failure) if row["output"]]
        # The exported graph cannot be fed the pixels that the cleaned one takes.
        is_comparable = not (failure["stage"] == "cleanup" and shared.cleanup.facts["pixels"])
        if failure["stage"] == "export" or not (rows and self.precision and is_comparable):
            return
        trusted, suspect = (
            (shared.export, shared.cleanup) if failure["stage"] == "cleanup" else (shared.cleanup, self.precision)
        )
        limit = rows[0]["limit"] if rows[0].get("metric") == "l2" else self.gates.max_error
        task = locate.task(
            self.variant.name, trusted, suspect, shared.reference.result(), rows[0], limit, self._builder(failure)
        )
        # The verdict stands either way; a search that breaks shows as a failed stage.
        with contextlib.suppress(TrtflowError):
            found = self.run(task)
            self.variant.divergence, self.reproduction = found.facts, found.artifacts.get("reproduction", [])
            self.variant.findings.insert(1, findings.explain_location(found.facts, failure["stage"]))
