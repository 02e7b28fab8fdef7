"""What the benchmark and every probe are given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.measure.conditions import Conditions
from trtflow.measure.timing import measure_speed
from trtflow.signature import Json, Signature, Sizes

if TYPE_CHECKING:
    from trtflow.engine.plan import Arrays
    from trtflow.engine.runtime import Engine


@dataclass(frozen=True)
class Subject:
    open: Callable[..., Engine]
    """Takes `Engine`'s options."""
    inputs_at: Callable[[Sizes], Arrays]
    signature: Signature
    shapes: Sequence[Sizes]
    duration: float
    """Seconds for each figure."""
    files: dict[str, list[Path]]
    """The `plan`, and the `graph` where there is one."""
    progress: Callable[[str], None]
    conditions: Conditions = field(default_factory=Conditions)

    def speed_at(self, engine: Engine, sizes: Sizes, inputs: Arrays) -> Json:
        def time_on_gpu(runs: int) -> list[float]:
            timings = engine.time_on_gpu(inputs, runs)
            self.conditions.note()
            return timings

        row = {"sizes": sizes, "cuda_graph": engine.warm_up(inputs)}
        samples = self.signature.samples_at(sizes)
        return row | measure_speed(partial(engine.run, inputs), time_on_gpu, samples, self.duration)
