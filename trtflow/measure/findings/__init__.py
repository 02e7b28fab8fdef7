"""Plain sentences from a benchmark's figures. Each rule is a pure function of them."""

from trtflow.measure.findings import batching, conditions, latency, layers, memory, quantizing
from trtflow.signature import Json

RULES = (*conditions.RULES, *quantizing.RULES, *batching.RULES, *latency.RULES, *memory.RULES, *layers.RULES)
"""What casts doubt on the figures comes first."""


def findings_on(benchmark: Json) -> list[Json]:
    return [{"rule": rule.__name__} | found._asdict() for rule in RULES if (found := rule(benchmark))]
