"""Turns trtexec's shapes, which belong to inputs, into a recipe's named dimensions."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from trtflow.errors import RecipeError, did_you_mean
from trtflow.signature import UNKNOWN, Profile, Sizes, Tensor, admits, corners, describe_shape
from trtflow.trtexec.arguments import Arguments, matches
from trtflow.trtexec.network import NEEDS_THE_FILE, Network
from trtflow.trtexec.shapes import Ranges, Shape, Shapes, spelled

Bounds = tuple[tuple[int, ...], ...]
"""One axis: its (min, opt, max) in each profile."""


def _entry_for[T](name: str, given: Mapping[str, T]) -> T | None:
    return given.get(name, next((entry for pattern, entry in given.items() if matches(pattern, name)), None))


def _inputs_from_flags(profiles: list[Ranges]) -> list[Tensor]:
    """Without the file, any axis may be an open one, and the types are unknown."""
    ranks = {name: len(shapes[0]) for profile in profiles for name, shapes in profile.items()}
    for name in ranks:
        if "*" in name or not all(name in profile for profile in profiles):
            raise RecipeError(f"the flags alone do not tell the shapes of `{name}`; {NEEDS_THE_FILE}")
    return [Tensor(name, (UNKNOWN,) * rank, "") for name, rank in ranks.items()]


def _holds_sizes(tensor: Tensor, shapes: list[Shape]) -> bool:
    """For a shape tensor, the flags give its values in place of its shape."""
    if not tensor.dtype.startswith("int") or tensor.dimensions or len(tensor.shape) > 1:
        return False
    count = math.prod(tensor.shape_at({}))
    return all(len(shape) == count for shape in shapes) and any(shape != tensor.shape for shape in shapes)


def _fits(shape: Shape, declared: tuple[int | str, ...]) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(fixed, str) or fixed == size for fixed, size in zip(declared, shape, strict=True)
    )


def _axes(arguments: Arguments, tensor: Tensor, profiles: list[Ranges]) -> tuple[bool, list[Bounds]]:
    """Whether it is a shape tensor, and the bounds of each axis or value."""
    given = [_entry_for(tensor.name, profile) for profile in profiles]
    shapes = [shape for entry in given if entry for shape in entry]
    holds_sizes = _holds_sizes(tensor, shapes)
    for shape in shapes:
        if not (holds_sizes or _fits(shape, tensor.shape)):
            has = f"the model takes {describe_shape(tensor.shape)}"
            raise RecipeError(f"the command gives `{tensor.name}` the shape {spelled(shape)}, but {has}; correct it")
    ones = tuple(size if isinstance(size, int) else 1 for size in tensor.shape)
    ones = (1,) * len(shapes[0]) if holds_sizes else ones
    if None in given and (holds_sizes or tensor.dimensions):
        unsized = f"none covers `{tensor.name}`, so it is fixed at {spelled(ones)}, as in trtexec"
        arguments.note("--optShapes", unsized if len(given) == 1 else f"in profile {given.index(None)}, {unsized}")
    by_profile = [list(zip(*(entry or (ones,) * 3), strict=True)) for entry in given]
    return holds_sizes, list(zip(*by_profile, strict=True))


def _is_name(size: int | str) -> bool:
    return (
        isinstance(size, str) and size[:1].isalpha() and size == size.strip() and size.lower() not in ("none", "null")
    )


class _Names:
    def __init__(self, arguments: Arguments, inputs: list[Tensor]) -> None:
        self._arguments, self._is_alone = arguments, len(inputs) == 1
        self._in_file = {size for tensor in inputs for size in tensor.dimensions}
        self._given: dict[tuple[str, Bounds], str] = {}
        self.bounds: dict[str, Bounds] = {}

    def _unused(self, name: str) -> str:
        while name in self.bounds or name in self._in_file:
            name += "_"
        return name

    def of(self, tensor: str, axis: int, declared: int | str, bounds: Bounds, may_be_batch: bool) -> int | str:
        sizes = {size for three in bounds for size in three}
        if not _is_name(declared) and len(sizes) == 1:
            return sizes.pop()
        if not all(high for _, _, high in bounds):
            raise RecipeError(f"axis {axis} of `{tensor}` has a max of 0; a profile needs 1 or more")
        prefix = (
            "size" if self._is_alone else re.sub(r"\W+", "_", tensor if tensor[0].isalpha() else f"in_{tensor}") + "_"
        )
        own = self._unused(f"{prefix}{axis}")
        if _is_name(declared):
            name = self._given.setdefault((str(declared), bounds), own if declared in self.bounds else str(declared))
            if name == own:
                renamed = f"the file names axis {axis} of `{tensor}` `{declared}`, like an axis with other sizes"
                self._arguments.note("--optShapes", f"{renamed}; here it is `{name}`")
        elif may_be_batch and axis == 0:
            # Only batches are joined: two other axes with the same range may yet differ from call to call.
            name = self._given.setdefault((UNKNOWN, bounds), "batch" if self._unused("batch") == "batch" else own)
            if name in self.bounds:
                joined = f"first axes with the same sizes became one dimension, `{name}`; rename one that can differ"
                self._arguments.note("--optShapes", joined)
        else:
            name = own
        self.bounds[name] = bounds
        return name


def name_dimensions(
    arguments: Arguments, profiles: list[Ranges], network: Network | None
) -> tuple[list[Tensor], list[Profile]]:
    """The inputs whose sizes the command decides, and the profiles over their dimensions."""
    declared = list(network.signature.inputs) if network else _inputs_from_flags(profiles)
    known = [tensor.name for tensor in declared]
    for pattern in (pattern for profile in profiles for pattern in profile):
        if not any(matches(pattern, name) for name in known):
            raise RecipeError(f"the model has no input `{pattern}`{did_you_mean(pattern, known)}")
    names, inputs = _Names(arguments, declared), []
    for tensor in declared:
        holds_sizes, axes = _axes(arguments, tensor, profiles)
        sizes = tuple(
            names.of(tensor.name, axis, UNKNOWN if holds_sizes else tensor.shape[axis], bounds, not holds_sizes)
            for axis, bounds in enumerate(axes)
        )
        if holds_sizes or tensor.dimensions:
            inputs.append(replace(tensor, values=sizes) if holds_sizes else replace(tensor, shape=sizes))
    return inputs, [{name: bounds[at] for name, bounds in names.bounds.items()} for at in range(len(profiles))]


def sizes_to_time(arguments: Arguments, timed: Shapes, inputs: list[Tensor], profiles: list[Profile]) -> Sizes:
    """Empty where trtflow times that shape anyway."""
    given = [(tensor.values or tensor.shape, shape) for tensor in inputs if (shape := _entry_for(tensor.name, timed))]
    found = {(name, size) for names, shape in given for name, size in zip(names, shape, strict=False)}
    sizes = {name: size for name, size in sorted(found, key=str) if isinstance(name, str)}
    is_one_shape = all(_fits(shape, names) for names, shape in given) and all(
        sizes.get(str(n), s) == s for n, s in found
    )
    if not (is_one_shape and all(sizes.values()) and any(admits(profile, sizes) for profile in profiles)):
        arguments.note("--shapes", "fits no profile, so each profile's min, opt and max are timed")
        return {}
    return {} if len(profiles) == 1 and all(sizes.items() <= c.items() for c in corners(profiles[0])) else sizes
