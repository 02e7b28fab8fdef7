"""The engine's speed at each shape, and what else costs no time to learn."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from trtflow.signature import Json, Signature, Sizes, describe_sizes
from trtflow.stages.build import open_engine, task_on_engine
from trtflow.stages.contract import Job, Outcome, Stage, Task

if TYPE_CHECKING:
    from trtflow.accuracy.generated import Arrays
    from trtflow.measure.subject import Subject
    from trtflow.recipe.loading import Recipe
    from trtflow.store.records import Record


def workload(recipe: Recipe, reference: Record) -> tuple[dict[str, Json], dict[str, list[str]]]:
    """The settings and inputs that the benchmark and the baseline share."""
    settings = {"benchmark": {"shapes": recipe.benchmark_sizes, "duration": recipe.settings.benchmark.duration}}
    cases = reference.facts["cases"]
    largest = max(range(len(cases)), key=lambda index: sorted(cases[index]["sizes"].values()))
    return settings, {"example": [reference.artifacts["cases"][2 * largest]]}


def input_maker(job: Job, signature: Signature) -> Callable[[Sizes], Arrays]:
    """Validation's own inputs at any shape, where there are some: speed can depend on the values."""
    from trtflow.accuracy.cases import load_arrays
    from trtflow.accuracy.generated import generate, refit

    example = load_arrays(job.inputs["example"][0]) if "example" in job.inputs else None
    if example is None:
        import ml_dtypes  # noqa: F401  (a plan from elsewhere may take bfloat16)

    def inputs_at(sizes: Sizes) -> Arrays:
        job.progress(describe_sizes(sizes))
        return generate(signature, sizes) if example is None else refit(example, signature, sizes)

    return inputs_at


def subject_of(job: Job) -> Subject:
    from trtflow.measure.subject import Subject

    signature, benchmark = Signature.from_json(job.settings["engine"]["signature"]), job.settings["benchmark"]
    shapes, inputs_at = benchmark["shapes"], input_maker(job, signature)
    opener = partial(open_engine, job, len(shapes))
    return Subject(opener, inputs_at, signature, shapes, benchmark["duration"], job.inputs, job.progress)


def task(recipe: Recipe, variant: str, build: Record, reference: Record, machine: Json) -> Task:
    return task_on_engine(STAGE, variant, build, machine, *workload(recipe, reference))


def run(job: Job) -> Outcome:
    from trtflow.measure.footprint import footprint_of
    from trtflow.measure.memory_parts import OWN_PARTS

    subject = subject_of(job)
    with subject.open() as engine:
        rows = [subject.speed_at(engine, sizes, subject.inputs_at(sizes)) for sizes in subject.shapes]
        footprint, conditions = footprint_of(engine, job.inputs["plan"][0]), subject.conditions.summary()
    memory = {"engine_memory": sum(footprint[part] for part in OWN_PARTS), "footprint": footprint}
    return Outcome({"rows": rows, "conditions": conditions} | memory)


STAGE = Stage("benchmark", run, "engine", ("numpy",))
