"""One of the benchmark's slow probes. Each is a further run of that stage, and so is cached on its own."""

from dataclasses import replace
from importlib import import_module

from trtflow.signature import Json, Sizes
from trtflow.stages import benchmark
from trtflow.stages.contract import Job, Outcome, Task

_IN_A_FRESH_PROCESS = ("memory", "startup")


def task(timing: Task, name: str, shapes: list[Sizes], **settings: Json) -> Task:
    """`timing` is the benchmark's own task, and `settings` are the probe's."""
    section = timing.settings["benchmark"] | {"shapes": shapes, "probe": name} | settings
    stage = replace(STAGE, needs_a_fresh_worker=name in _IN_A_FRESH_PROCESS)
    return replace(timing, stage=stage, settings=timing.settings | {"benchmark": section}, subject=name)


def run(job: Job) -> Outcome:
    settings, subject = dict(job.settings["benchmark"]), benchmark.subject_of(job)
    probe = import_module(f"trtflow.measure.probes.{settings.pop('probe')}").probe
    facts = probe(subject, **{key: value for key, value in settings.items() if key not in ("shapes", "duration")})
    return Outcome(facts | {"conditions": subject.conditions.summary()})


STAGE = replace(benchmark.STAGE, run=run)
