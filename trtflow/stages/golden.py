"""The engine on the golden samples that will be published with it, as `trtflow verify` tries it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtflow.signature import Json, Signature
from trtflow.stages.build import open_engine, task_on_engine
from trtflow.stages.contract import Job, Outcome, Stage, Task
from trtflow.stages.validate import runner

if TYPE_CHECKING:
    from trtflow.store.records import Record


def task(variant: str, build: Record, golden: list[str], machine: Json) -> Task:
    return task_on_engine(STAGE, variant, build, machine, {}, {"golden": golden}).about("golden samples")


def run(job: Job) -> Outcome:
    from trtflow.accuracy.golden import measure_golden

    signature = Signature.from_json(job.settings["engine"]["signature"])
    with open_engine(job, 16) as engine:
        return Outcome({"rows": measure_golden(job.inputs["golden"], runner(engine, signature))})


STAGE = Stage("validate", run, "engine", ("numpy",))
