"""The benchmark, its probes and its budgets, for `apply` and `bench` alike."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from trtflow.errors import TrtflowError, summary_of
from trtflow.measure.findings import findings_on
from trtflow.measure.scaling import scaling_of
from trtflow.measure.shapes import batch_sweep, smallest_and_largest
from trtflow.pipeline.findings import missed_budgets, missed_memory
from trtflow.pipeline.result import Variant
from trtflow.pipeline.sharing import UnavailableError
from trtflow.signature import Json, Profile, Signature
from trtflow.stages import probe
from trtflow.stages.contract import Task

if TYPE_CHECKING:
    from trtflow.recipe.sections.benchmark import Benchmark


@contextlib.contextmanager
def _only_explaining(variant: Variant, what: str) -> Iterator[None]:
    """What breaks in here costs neither the other figures nor the verdict."""
    try:
        yield
    except UnavailableError:
        raise
    except TrtflowError:
        # Its stage shows as failed, with the reason and a log.
        return
    except Exception as error:
        variant.findings.append(f"{what} broke in trtflow itself ({summary_of(error)})")


@dataclass(frozen=True)
class Benchmarking:
    settings: Benchmark
    timing: Task
    """The benchmark stage's task, which the probes' derive from."""
    profiles: Sequence[Profile]
    graph: list[str]
    """The files of the ONNX graph, if it is at hand."""
    run: Callable[[Task], Json]
    """Gives a task's facts, and when they were `measured`."""
    workspace: Callable[[], Json]
    """The one probe that needs the builder."""
    in_fp16: Callable[[], Json] = lambda: None
    """For a quantized engine, the benchmark of the same model in FP16."""

    @property
    def _signature(self) -> Signature:
        return Signature.from_json(self.timing.settings["engine"]["signature"])

    def _probe(self, name: str) -> Json:
        timing, shapes = self.timing, self.timing.settings["benchmark"]["shapes"]
        ends = smallest_and_largest(shapes)
        match name:
            case "workspace":
                return self.workspace()
            case "startup":
                backend = timing.settings["engine"]["backend"]
                cold, cached = (
                    probe.task(timing, name, ends[:1], backend=backend, kernel_cache=on) for on in (False, True)
                )
                return self.run(cold) | {"with_cached_kernels": self.run(cached.about("startup with cached kernels"))}
            case "layers":
                return self.run(
                    probe.task(replace(timing, inputs=timing.inputs | {"graph": self.graph}), name, ends[-1:])
                )
            case "idle":
                pauses, repeats = sorted(set(self.settings.pauses)), self.settings.pause_repeats
                return self.run(probe.task(timing, name, ends[:1], pauses=pauses, repeats=repeats))
            case "batch":
                shapes = batch_sweep(self._signature, self.profiles, shapes)
            case "cpu" | "streams":
                shapes = ends
        return self.run(probe.task(timing, name, shapes))

    def measure(self, variant: Variant) -> None:
        facts, probes, budget = self.run(self.timing), dict[str, Json](), self.settings.budget.model_dump()
        for name in self.settings.chosen_probes:
            with _only_explaining(variant, f"the {name} probe"):
                if "skipped" not in (found := self._probe(name)):
                    probes[name] = found
        variant.benchmark = facts = facts | {"probes": probes, "scaling": None, "findings": []}
        with _only_explaining(variant, "timing the model in fp16"):
            if other := self.in_fp16():
                facts["in_fp16"] = {"rows": other["rows"]}
        with _only_explaining(variant, "drawing findings from the benchmark"):
            dimension = batch if isinstance(batch := self._signature.batch, str) else None
            facts["scaling"] = scaling_of((probes.get("batch") or facts)["rows"], dimension, budget)
            facts["findings"] = findings_on(facts)
        variant.fail([*missed_budgets(facts, budget), *missed_memory(probes.get("memory"), budget["gpu_memory"])])
