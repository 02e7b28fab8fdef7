"""Speed at each batch size, with the copies and launches that are part of a call."""

from functools import partial

import numpy as np

from trtflow.engine.profiling import time_steps
from trtflow.engine.runtime import Engine
from trtflow.measure.subject import Subject
from trtflow.measure.timing import distribution, repeat, time_on_host
from trtflow.signature import Json, Sizes

_RUNS = 30


def _at(subject: Subject, engine: Engine, sizes: Sizes) -> Json:
    inputs = subject.inputs_at(sizes)
    row, pinned = subject.speed_at(engine, sizes, inputs), engine.pinned_inputs(inputs)
    for name, array in inputs.items():
        np.copyto(pinned[name], array)
    steps = {"pinned_latency": repeat(partial(time_on_host, partial(engine.run, pinned)), subject.duration / 2)}
    steps |= time_steps(engine, inputs, _RUNS)
    return row | {f"{step}_ms": distribution(seconds) for step, seconds in steps.items()}


def probe(subject: Subject) -> Json:
    with subject.open() as engine:
        return {"rows": [_at(subject, engine, sizes) for sizes in subject.shapes]}
