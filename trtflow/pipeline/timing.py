"""Benchmarks a recipe's variant, through the cache."""

from trtflow.pipeline.benchmarking import Benchmarking
from trtflow.pipeline.variant import Candidate
from trtflow.precision.kinds import KINDS
from trtflow.signature import Json
from trtflow.stages import benchmark, build
from trtflow.stages.contract import Task
from trtflow.store.records import Record

_UNLIMITED, _IN_FP16 = "no workspace limit", "in fp16, to compare"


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

    def in_fp16() -> Json:
        if not KINDS[name].weights:
            return None
        return run(benchmark.task(recipe, name, candidate.built_in_fp16(_IN_FP16), reference, machine).about(_IN_FP16))

    timing, settings = benchmark.task(recipe, name, built, reference, machine), recipe.settings.benchmark
    benchmarking = Benchmarking(settings, timing, recipe.profiles, graph.artifacts["graph"], run, workspace, in_fp16)
    benchmarking.measure(candidate.variant)
