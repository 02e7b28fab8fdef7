"""The changes that `tune` tries, in rounds. Each round starts from the best of the one before."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from trtflow.graph.rewrites import FUSION_NEEDED
from trtflow.recipe.loading import Recipe
from trtflow.recipe.sections.runtime import why_not_split
from trtflow.signature import Json, Signature, Sizes, corners, describe_sizes

Changes = dict[str, Json]
"""Values by dotted key."""

_GROWING_LISTS = ("build.profiles", "cleanup.fuse", "cleanup.rewrite", "runtime.split")
_MOST_PROFILES = 64
_ELEMENTS_WORTH_SPLITTING = 2**19


@dataclass(frozen=True)
class Option:
    label: str
    changes: Changes
    """For the keys whose lists only grow, just the new entries."""
    rivals: str = ""
    """Of the options that share this name, one at most is kept."""
    changes_calls: bool = False
    """Whether its effect lies outside the GPU's time."""
    is_risky: bool = False
    """Whether it fails the gate so often that it is validated before it is timed."""
    is_listed: bool = False
    """Whether it is a precision from the user's own recipe."""
    shapes: list[Sizes] = field(default_factory=list)
    """Those that it bears on, if not all."""


@dataclass(frozen=True)
class Position:
    """Where the search stands."""

    recipe: Recipe
    signature: Signature
    shapes: list[Sizes]
    objective: str
    listed: list[str]
    """The precisions in the user's recipe."""
    same_gate: Changes | None
    """What keeps the present gate when other types would bring a looser one. None where nothing can."""
    may_change_io: bool


def combined(original: Recipe, options: Iterable[Option]) -> Changes:
    """The user's own entries stay in front, so their profiles keep their indices."""
    changes: Changes = {}
    for key, value in (change for option in options for change in option.changes.items()):
        if key in _GROWING_LISTS:
            entries = changes.get(key) or _entries(original, key)
            value = entries + [entry for entry in value if entry not in entries]
        changes[key] = value
    return changes


def _entries(recipe: Recipe, key: str) -> list[Json]:
    if key != "build.profiles":
        section, name = key.split(".")
        return list(getattr(getattr(recipe.settings, section), name))
    return [
        {name: low if low == high else {"min": low, "opt": opt, "max": high} for name, (low, opt, high) in each.items()}
        for each in recipe.profiles
    ]


def _without_fixed_profile(at: Position, shapes: list[Sizes]) -> list[Sizes]:
    fixed = [low for low, _, high in map(corners, at.recipe.profiles) if low == high]
    return [sizes for sizes in shapes if sizes not in fixed][: _MOST_PROFILES - len(at.recipe.profiles)]


def _profiles(at: Position) -> Iterator[Option]:
    if at.objective != "memory" and (shapes := _without_fixed_profile(at, at.shapes)):
        yield Option("a fixed profile for each shape", {"build.profiles": shapes})


def _precisions(at: Position) -> Iterator[Option]:
    """One that the recipe does not list is held to the present gate, and not to its own looser one."""
    settings = at.recipe.settings
    others = ["fp16", *(["int8-weights"] if at.objective == "memory" else ["int8", "fp8"] * bool(settings.data))]
    for name in dict.fromkeys([*at.listed, *others]):
        gate = {} if (is_listed := name in at.listed) else at.same_gate
        if gate is not None and name not in settings.build.precision:
            changes = {"build.precision": name} | gate
            yield Option(f"precision {name}", changes, "precision", is_risky=True, is_listed=is_listed)


def _inputs_and_outputs(at: Position) -> Iterator[Option]:
    if not at.may_change_io:
        return
    settings, gate = at.recipe.settings, at.same_gate
    floats = [tensor.name for tensor in (*at.signature.inputs, *at.signature.outputs) if tensor.dtype == "float32"]
    if floats and gate:
        types = {"build.io_types": settings.build.io_types | dict.fromkeys(floats, "float16")}
        yield Option("float16 inputs and outputs", types | gate, "io", changes_calls=True, is_risky=True)
    if (
        settings.data
        and not settings.data.fold
        and (settings.data.normalize or settings.data.resize or settings.data.crop)
    ):
        for layout in ("hwc", "chw"):
            yield Option(f"uint8 pixels, {layout}", {"data.fold": layout}, "io", changes_calls=True)


def _graph_and_builder(at: Position) -> Iterator[Option]:
    cleanup, build = at.recipe.settings.cleanup, at.recipe.settings.build
    for kind, fusion in FUSION_NEEDED.items():
        if kind not in cleanup.rewrite and at.objective != "memory":
            yield Option(f"rewrite {kind}", {"cleanup.rewrite": [kind]}, fusion or "")
    for kind in ("attention", "normalization", "gelu"):
        if kind not in cleanup.fuse:
            yield Option(f"fuse {kind}", {"cleanup.fuse": [kind]}, kind)
    wanted: Changes = {"optimization_level": 5, "aux_streams": 2, "workspace": None}
    for name, value in ({"aux_streams": 0, "workspace": "16MiB"} if at.objective == "memory" else wanted).items():
        if getattr(build, name) != value:
            yield Option(f"{name} {'unlimited' if value is None else value}", {f"build.{name}": value})


def _runtime(at: Position) -> Iterator[Option]:
    runtime, batch = at.recipe.settings.runtime, at.signature.batch
    if at.objective == "throughput" and runtime.streams < 4:
        yield Option("4 streams", {"runtime.streams": 4}, changes_calls=True)
    graphs = 0 if runtime.max_graphs else 16
    yield Option("CUDA graphs" if graphs else "no CUDA graphs", {"runtime.max_graphs": graphs}, changes_calls=True)
    if at.objective != "latency" or not isinstance(batch, str):
        return
    for size in dict.fromkeys(sizes[batch] for sizes in at.shapes):
        shapes = [sizes for sizes in at.shapes if sizes[batch] == size]
        halves = _without_fixed_profile(at, [sizes | {batch: size // 2} for sizes in shapes])
        profiles = [*at.recipe.profiles, *({name: [n] * 3 for name, n in half.items()} for half in halves)]
        elements = max(sum(math.prod(tensor.shape_at(sizes)) for tensor in at.signature.inputs) for sizes in shapes)
        is_possible = size not in runtime.split and not why_not_split(size, at.signature, profiles)
        if is_possible and elements >= _ELEMENTS_WORTH_SPLITTING:
            changes = {"runtime.split": [size], "build.profiles": halves}
            yield Option(f"split {describe_sizes({batch: size})}", changes, changes_calls=True, shapes=shapes)


ROUNDS: tuple[Callable[[Position], Iterator[Option]], ...] = (
    _profiles,
    _precisions,
    _graph_and_builder,
    _inputs_and_outputs,
    _runtime,
)
