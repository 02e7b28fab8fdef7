"""The sections that explain the speed and the memory, a file each."""

from typing import NamedTuple

from trtflow.report import answers
from trtflow.report.parts import Fold
from trtflow.report.topics import batches, cpu, idling, layers, memory
from trtflow.signature import Json

_TOPICS = (
    ("batches", "Batch size", answers.on_batches, batches.details),
    ("cpu", "CPU and GPU use", answers.on_the_cpu, cpu.details),
    ("layers", "Layers", answers.on_layers, layers.details),
    ("idling", "Idling and starting", answers.on_idling, idling.details),
    ("memory", "Memory", answers.on_memory, memory.details),
)


class Answer(NamedTuple):
    variant: str
    sentences: list[str]
    charts: list[Json]
    folds: list[Fold]


class Topic(NamedTuple):
    id: str
    title: str
    answers: list[Answer]


def topics(result: Json) -> list[Topic]:
    timed = {variant["name"]: variant["benchmark"] for variant in result["variants"] if variant["benchmark"]}
    found = []
    for id, title, sentences, details in _TOPICS:
        said = {name: list(sentences(benchmark)) for name, benchmark in timed.items()}
        found.append(
            Topic(id, title, [Answer(name, said[name], *details(timed[name])) for name in timed if said[name]])
        )
    return [topic for topic in found if topic.answers]
