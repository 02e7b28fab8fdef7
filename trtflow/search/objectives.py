"""What `tune` minimizes, from a race of two engines."""

import math
import statistics
from dataclasses import dataclass

from trtflow.signature import Json

OBJECTIVES = ("latency", "throughput", "memory")
_WORTH_IT = {"gpu": 0.99, "call": 0.96, "memory": 0.98}
"""A change must bring the cost down to this share. Host timings are the noisiest."""


@dataclass(frozen=True)
class Ratios:
    """The second engine's figures over the first's."""

    gpu: float
    call: float
    memory: float

    def cost(self, objective: str, changes_calls: bool) -> float:
        """A change inside the engine is judged by GPU time, since the rest of a call only adds noise."""
        return float(getattr(self, _figure(objective, changes_calls)))

    def is_a_gain(self, objective: str, changes_calls: bool) -> bool:
        return self.cost(objective, changes_calls) < _WORTH_IT[_figure(objective, changes_calls)]


def _figure(objective: str, changes_calls: bool) -> str:
    return "memory" if objective == "memory" else "call" if changes_calls else "gpu"


def ratios_of(race: Json, objective: str) -> Ratios:
    """Latency counts every shape alike. Throughput counts each engine's best shape."""

    def ratio(figure: str) -> float:
        if objective == "throughput":
            first, second = (min(row[figure][at] / row["samples"] for row in race["rows"]) for at in (0, 1))
            return float(second / first)
        return math.exp(statistics.fmean(math.log(row[figure][1] / row[figure][0]) for row in race["rows"]))

    call = ratio("pipelined_ms" if objective == "throughput" else "latency_ms")
    return Ratios(ratio("gpu_ms"), call, race["memory"][1] / race["memory"][0])
