"""The very engine that will be published against the reference, on every profile."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtflow.errors import InputError
from trtflow.signature import Json, Signature
from trtflow.stages import check
from trtflow.stages.build import open_engine, task_on_engine
from trtflow.stages.contract import Job, Outcome, Stage, Task

if TYPE_CHECKING:
    from trtflow.accuracy.comparing import Runner
    from trtflow.accuracy.generated import Arrays
    from trtflow.engine.runtime import Engine
    from trtflow.store.records import Record


def task(variant: str, build: Record, reference: Record, gates: Json, machine: Json) -> Task:
    settings, inputs = {"reference": reference.facts, "validate": gates}, {"reference": reference.artifacts["cases"]}
    return task_on_engine(STAGE, variant, build, machine, settings, inputs, check.calls_users_code(gates))


def runner(engine: Engine, signature: Signature) -> Runner:
    from trtflow.accuracy.comparing import CannotRun, typed_for

    def outputs(inputs: Arrays, profiles: list[int]) -> Iterator[tuple[int, Arrays]]:
        inputs = typed_for(signature, inputs)
        try:
            # Users get both: a shape's first calls run without a CUDA graph, and the later ones with it.
            for profile in profiles:
                yield profile, engine.run(inputs, profile=profile)
                if engine.warm_up(inputs, profile=profile):
                    yield profile, engine.run(inputs, profile=profile)
            if engine.splits(inputs):
                yield profiles[0], engine.run(inputs)
        except InputError as error:
            raise CannotRun(str(error)) from error

    return outputs


def run(job: Job) -> Outcome:
    with open_engine(job, 16) as engine:
        return check.compare(job, runner(engine, Signature.from_json(job.settings["engine"]["signature"])))


STAGE = Stage("validate", run, "engine", ("numpy",))
