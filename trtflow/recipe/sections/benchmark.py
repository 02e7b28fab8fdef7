"""The `benchmark` section."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field

from trtflow.recipe import values as v
from trtflow.recipe.section import Section, key
from trtflow.signature import Profile, Sizes, admits, corners, describe_sizes, distinct

MAX_SHAPES = 256
PROBES = ("cpu", "layers", "batch", "streams", "workspace", "idle", "memory", "startup")
"""In the order of a run."""


class Budget(Section):
    p50: v.Seconds | None = key(None, "The highest median host-to-host latency, at every shape.")
    p90: v.Seconds | None = key(None, "The same for the 90th percentile.")
    p99: v.Seconds | None = key(None, "The same for the 99th percentile.")
    throughput: Annotated[v.Number, Field(gt=0)] | None = key(None, "The fewest samples a second, at the best shape.")
    gpu_memory: v.Bytes | None = key(None, "The most that a process with this engine takes. It runs the memory probe.")
    engine_size: v.Bytes | None = key(None, "The largest plan. It is checked without a GPU or a benchmark too.")


class Benchmark(Section):
    shorthand = "enabled"

    enabled: bool = key(True, "`benchmark: false` turns it off.")
    shapes: dict[str, Annotated[list[v.Positive], v.Words, Field(min_length=1)]] = key(
        {}, "Sizes of each dimension, in all combinations. Default: each profile's min, opt and max."
    )
    duration: v.Seconds = key("500ms", "How long each figure is measured for.", validate_default=True)
    probes: Annotated[list[Annotated[str, *v.one_of("all", *PROBES)]], v.Words] = key(
        [], "Slower measurements that explain the speed and the memory."
    )
    pauses: Annotated[list[v.Seconds], v.Words, Field(min_length=1)] = key(
        ["10ms", "100ms", "1s", "15s"], "What the idle probe waits before a call.", validate_default=True
    )
    pause_repeats: v.Positive = key(2, "The fewest times that the idle probe waits each pause.")
    budget: Budget = key({}, "Limits that the engine must keep to.", validate_default=True)

    @property
    def chosen_probes(self) -> list[str]:
        wanted = {*self.probes, *["memory"] * (self.budget.gpu_memory is not None)}
        return [name for name in PROBES if wanted & {name, "all"}]

    def _requested(self) -> Iterator[Sizes]:
        shapes = dict(sorted(self.shapes.items()))
        for combination in itertools.product(*shapes.values()):
            yield dict(zip(shapes, combination, strict=True))

    def sizes(self, profiles: Sequence[Profile]) -> list[Sizes]:
        """A dimension that `shapes` leaves out takes `opt` of the first profile that fits."""
        if not self.shapes:
            return distinct([sizes for profile in profiles for sizes in corners(profile) if all(sizes.values())])
        return distinct(
            [
                next(corners(profile)[1] | sizes for profile in profiles if admits(profile, sizes))
                for sizes in self._requested()
            ]
        )

    def misfits(self, profiles: Sequence[Profile], called: str) -> Iterator[str]:
        """What is wrong with `shapes`. `called` is the user's name for one of the profiles."""
        if math.prod(map(len, self.shapes.values())) > MAX_SHAPES:
            yield f"makes more than the limit of {MAX_SHAPES} combinations"
            return
        for sizes in self._requested():
            if not any(admits(profile, sizes) for profile in profiles):
                yield f"{describe_sizes(sizes)} lies outside every {called}"
