"""Benchmarks a recipe's variant, through the cache."""

from trtflow.pipeline.benchmarking import Benchmarking
from trtflow.pipeline.variant import Candidate
from trtflow.signature import Json
from trtflow.stages import benchmark, build
from trtflow.stages.contract import Task
from trtflow.store.records import Record

_UNLIMITED = "no workspace limit"


def benchmark_candidate(candidate: Candidate, reference: Record) -> None:
    recipe, name, machine = candidate.recipe, candidate.variant.name, candidate.machine
    graph, built = candidate.precision, candidate.build
    assert graph and built

    def run(task: Task) -> Json:
        record = candidate.run(task)
        return record.facts | {"measured": record.made}

    def workspace() -> Json:
        """Only a build without the limit shows whether it kept a faster kernel out. That engine is never published."""
        if (limit := recipe.settings.build.workspace) is None:
            return {"limit": None, "unlimited": None}
        other = candidate.run(build.task(recipe.with_build(workspace=None), name, graph, machine).about(_UNLIMITED))
        if other.artifacts["plan"] == built.artifacts["plan"]:
            return {"limit": limit, "unlimited": None}
        timed = benchmark.task(recipe, name, candidate.runnable(other), reference, machine)
        return {"limit": limit, "unlimited": run(timed.about(_UNLIMITED))}

    timing, settings = benchmark.task(recipe, name, built, reference, machine), recipe.settings.benchmark
    Benchmarking(settings, timing, recipe.profiles, graph.artifacts["graph"], run, workspace).measure(candidate.variant)
