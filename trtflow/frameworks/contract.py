"""What trtflow needs from a model, whatever it was written in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from trtflow.accuracy.generated import Arrays
from trtflow.errors import MachineError, RecipeError, did_you_mean, some_of
from trtflow.signature import Json, Signature, Sizes, Tensor, describe_shape
from trtflow.usercode.calling import users_fault


def running_on(inputs: Arrays) -> AbstractContextManager[None]:
    shapes = ", ".join(f"{name} {describe_shape(array.shape)}" for name, array in inputs.items())
    way_out = "If it takes only some values or sizes, give an input a `range`, or narrow build.profiles."
    return users_fault(f"given {shapes}, the model", "model", way_out)


@dataclass(frozen=True)
class GpuRun:
    """One batch, ready to be timed."""

    call: Callable[[], object]
    time_on_gpu: Callable[[int], list[float]]


class Model(ABC):
    """Names are the engine's, and layouts the model's own."""

    title: str
    """The framework and its version."""
    declared_inputs: Sequence[Tensor] = ()
    """As the model's file has them, with `UNKNOWN` for a dimension that varies and has no name."""
    inputs_are_binding: bool = True
    """False where `declared_inputs` are only defaults, and the recipe may choose others."""

    @abstractmethod
    def export(self, signature: Signature, sizes: Sizes, options: Json) -> tuple[ir.Model, dict[str, Any]]:
        """The graph, traced at `sizes`, and facts about how it was made. `options` is the `export` section."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays:
        """On the CPU, in FP32."""

    def guess_inputs(self) -> list[Tensor]:
        """For a draft of a recipe, where the model declares none."""
        return []

    def on_gpu(self, inputs: Arrays, precision: str) -> GpuRun:
        raise MachineError(f"trtflow does not time {self.title} on the GPU")


def name_outputs(found: Sequence[str], wanted: Sequence[str], *, positional: bool) -> dict[str, int]:
    """The engine's outputs, each with its position in `found`.

    `wanted` selects from the model's own names or, for a `positional` result such as a tuple, gives it names.
    """
    if not found:
        raise RecipeError("the model returns no tensor", key="model")
    if not wanted or set(wanted) <= set(found):
        return {name: found.index(name) for name in wanted or found}
    if not positional:
        unknown = next(name for name in wanted if name not in found)
        raise RecipeError(f"the model has no output `{unknown}`{did_you_mean(unknown, found)}", key="outputs")
    if len(wanted) != len(found):
        raise RecipeError(
            f"has {len(wanted)} names, but the model returns {len(found)} tensors. "
            f"Name them all, or select from {some_of(found)}",
            key="outputs",
        )
    return {name: index for index, name in enumerate(wanted)}
