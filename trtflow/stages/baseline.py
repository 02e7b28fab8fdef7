"""The framework's speed on the same GPU, in the variant's precision, at the benchmark's shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtflow.signature import Json, Signature
from trtflow.stages.benchmark import input_maker, workload
from trtflow.stages.contract import MODEL_LIBRARIES, Job, Outcome, Stage, Task, model_settings

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe
    from trtflow.store.records import Record


def task(recipe: Recipe, variant: str, export: Record, reference: Record, machine: Json) -> Task:
    settings, inputs = workload(recipe, reference)
    settings |= {
        "build": {"precision": variant},
        "signature": export.facts["signature"],
        "gpu": machine["gpu"],
    }
    return Task(STAGE, model_settings(recipe) | settings, inputs, variant, reads_users_files=True)


def run(job: Job) -> Outcome:
    from trtflow.errors import MachineError
    from trtflow.frameworks.source import Source
    from trtflow.measure.timing import measure_speed

    source, signature = Source(job.settings), Signature.from_json(job.settings["signature"])
    rows, inputs_at = [], input_maker(job, signature)
    for sizes in job.settings["benchmark"]["shapes"]:
        try:
            ready = source.on_gpu(inputs_at(sizes), job.settings["build"]["precision"])
        except MachineError as error:
            return Outcome({"skipped": str(error)})
        duration = job.settings["benchmark"]["duration"]
        rows.append(
            {"sizes": sizes} | measure_speed(ready.call, ready.time_on_gpu, signature.samples_at(sizes), duration)
        )
    return Outcome({"framework": f"{source.title}, eager", "rows": rows})


STAGE = Stage("baseline", run, "model", MODEL_LIBRARIES)
