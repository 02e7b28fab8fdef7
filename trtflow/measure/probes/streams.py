"""Throughput with several calls on the GPU at once."""

from functools import partial

from trtflow.engine.plan import Arrays
from trtflow.engine.runtime import Engine
from trtflow.measure.subject import Subject
from trtflow.measure.timing import distribution, repeat, time_burst, warm_up
from trtflow.signature import Json

_STREAMS = (1, 2, 4)
_FEWEST_BURSTS = 5


def _time_per_call(engine: Engine, inputs: Arrays, streams: int, runs: int) -> list[float]:
    # `Engine.map` overlaps two calls even on one stream.
    return time_burst(engine.map if streams > 1 else partial(map, engine.run), inputs, streams * runs)


def probe(subject: Subject) -> Json:
    rows = []
    for streams in _STREAMS:
        with subject.open(streams=streams, split=()) as engine:
            for sizes in subject.shapes:
                inputs = subject.inputs_at(sizes)
                engine.warm_up(inputs)
                measure = partial(_time_per_call, engine, inputs, streams)
                warm_up(measure, subject.duration)
                per_call = distribution(repeat(measure, subject.duration, _FEWEST_BURSTS))
                subject.conditions.note()
                rate = subject.signature.samples_at(sizes) * 1e3 / per_call["p50"]
                rows.append({"sizes": sizes, "streams": streams, "per_call_ms": per_call, "samples_per_second": rate})
    return {"rows": rows}
