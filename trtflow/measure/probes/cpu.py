"""What each way of waiting for the GPU costs in CPU and in latency, and how busy the GPU is meanwhile."""

from functools import partial

from trtflow.engine.profiling import time_steps
from trtflow.engine.runtime import Engine
from trtflow.engine.waiting import Policy
from trtflow.measure.subject import Subject
from trtflow.measure.timing import distribution, measure_latency
from trtflow.signature import Json, Sizes

_WAITS: tuple[Policy, ...] = ("spin", "block", "auto")
_LEAST_SECONDS = 0.8
"""With the warm-up, that fills the second which NVML averages over."""
_RUNS = 50


def _at(subject: Subject, engine: Engine, sizes: Sizes) -> Json:
    inputs, waits = subject.inputs_at(sizes), {}
    row = {"sizes": sizes, "cuda_graph": engine.warm_up(inputs)}
    for wait in _WAITS:
        engine.wait = wait
        measured = measure_latency(partial(engine.run, inputs), max(subject.duration, _LEAST_SECONDS))
        subject.conditions.note()
        waits[wait] = {key: measured[key] for key in ("latency_ms", "cpu_cores")} | subject.conditions.monitor.load()
    gpu, enqueue = engine.time_on_gpu(inputs, _RUNS), time_steps(engine, inputs, _RUNS)["enqueue"]
    return row | {"waits": waits, "gpu_ms": distribution(gpu), "enqueue_ms": distribution(enqueue)}


def probe(subject: Subject) -> Json:
    with subject.open() as engine:
        return {"rows": [_at(subject, engine, sizes) for sizes in subject.shapes]}
