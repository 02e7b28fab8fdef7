"""Engines of one model side by side, for `tune`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from trtflow.signature import Json, Signature, Sizes, describe_sizes
from trtflow.stages.build import engine_of
from trtflow.stages.contract import Job, Outcome, Stage, Task

if TYPE_CHECKING:
    from trtflow.accuracy.generated import Arrays
    from trtflow.engine.runtime import Engine
    from trtflow.store.records import Record

_BATCHES_PER_MAP = 16


def task(builds: Sequence[Record], course: Json, example: list[str], machine: Json) -> Task:
    """`course` has the `shapes`, the `seconds` for each figure, and whether to time `pipelined` calls too.

    With no seconds it only has the kernels compiled, which may go on beside other work.
    """
    settings = course | {"engines": [build.facts for build in builds], "gpu": machine["gpu"]}
    inputs = {f"{kind} {at}": blobs for at, build in enumerate(builds) for kind, blobs in build.artifacts.items()}
    has_plugins = any(build.facts["plugins"] for build in builds)
    return Task(STAGE, settings, inputs | {"example": example}, reads_users_files=has_plugins)


def _inputs(example: Arrays, signature: Signature, sizes: Sizes) -> Arrays:
    """The example cannot feed an engine that takes pixels in its place."""
    from trtflow.accuracy.generated import generate, refit

    fits = all((tensor.dtype == "uint8") == (example[tensor.name].dtype == "uint8") for tensor in signature.inputs)
    return refit(example, signature, sizes) if fits else generate(signature, sizes)


def _pipelined(engine: Engine, inputs: Arrays, runs: int) -> list[float]:
    from trtflow.measure.timing import time_burst

    return time_burst(engine.map, inputs, max(runs, _BATCHES_PER_MAP))


def run(job: Job) -> Outcome:
    from trtflow.accuracy.cases import load_arrays
    from trtflow.measure.footprint import footprint_of
    from trtflow.measure.memory_parts import OWN_PARTS
    from trtflow.measure.racing import race
    from trtflow.measure.timing import time_on_host

    built, seconds, example = job.settings["engines"], job.settings["seconds"], load_arrays(job.inputs["example"][0])
    signatures, rows, fed = [Signature.from_json(facts["signature"]) for facts in built], [], []
    with contextlib.ExitStack() as stack:
        shapes = job.settings["shapes"]
        plans = [job.inputs[f"plan {at}"][0] for at in range(len(built))]
        engines = [
            stack.enter_context(engine_of(facts, plans[at], job.inputs.get(f"weights {at}", []), len(shapes)))
            for at, facts in enumerate(built)
        ]
        for sizes in shapes:
            job.progress(describe_sizes(sizes))
            pairs = [(engine, _inputs(example, each, sizes)) for engine, each in zip(engines, signatures, strict=True)]
            fed.append((sizes, pairs))
            for engine, inputs in pairs:
                engine.warm_up(inputs)
        # Before `map` sets up a second lane.
        memory = [sum(used[part] for part in OWN_PARTS) for used in map(footprint_of, engines, plans)]
        timed = partial(race, seconds=seconds, at_best=True)
        for sizes, pairs in fed if seconds else ():
            rows.append(
                {
                    "sizes": sizes,
                    "samples": signatures[0].samples_at(sizes),
                    "gpu_ms": timed([partial(engine.time_on_gpu, inputs) for engine, inputs in pairs]),
                    "latency_ms": timed([partial(time_on_host, partial(each.run, inputs)) for each, inputs in pairs]),
                }
            )
            if job.settings["pipelined"]:
                rows[-1]["pipelined_ms"] = timed([partial(_pipelined, *pair) for pair in pairs])
    return Outcome({"rows": rows, "memory": memory})


STAGE = Stage("race", run, "engine", ("numpy",))
