"""Rules that span several keys. Each yields (dotted key, message)."""

from collections.abc import Callable, Iterator

from trtflow.engine import gpus
from trtflow.errors import did_you_mean
from trtflow.precision.kinds import KINDS
from trtflow.recipe.schema import Settings
from trtflow.signature import Profile

Faults = Iterator[tuple[str, str]]


def profiles_of(settings: Settings) -> list[Profile]:
    """A model with static shapes has one profile, which is empty."""
    return [
        {name: (bounds.min, bounds.opt, bounds.max) for name, bounds in sorted(profile.items())}
        for profile in settings.build.profiles
    ] or [{}]


def _one_source(settings: Settings) -> Faults:
    model = settings.model
    given = [name for name in ("factory", "path", "hub") if getattr(model, name)]
    if len(given) != 1:
        yield "model", f"needs exactly one of factory, path and hub; found {' and '.join(given) or 'none'}"
        return
    for name, value, sources in (
        ("args", model.args, ("factory", "hub")),
        ("class", model.class_, ("hub",)),
        ("revision", model.revision, ("hub",)),
    ):
        if value and given[0] not in sources:
            yield f"model.{name}", f"goes with {' or '.join(sources)}, not with {given[0]}"
    if model.weights_key and not (model.weights or model.path):
        yield "model.weights_key", "picks from a checkpoint, but model.weights names none"


def _distinct_names(settings: Settings) -> Faults:
    for name in settings.outputs.keys() & settings.inputs.keys():
        yield "outputs", f"`{name}` is also an input; every tensor needs its own name"


def _budget_is_measured(settings: Settings) -> Faults:
    if not settings.benchmark.enabled and settings.benchmark.budget.model_fields_set - {"engine_size"}:
        yield "benchmark.budget", "cannot be checked while the benchmark is off"


def calibrated_precisions(settings: Settings) -> list[str]:
    return [name for name in settings.build.precision if KINDS[name].quantizes_activations]


def _real_samples_where_needed(settings: Settings) -> Faults:
    if not settings.data and (calibrated := calibrated_precisions(settings)):
        yield (
            "build.precision",
            f"{calibrated[0]} needs `data`: activations are never calibrated on generated inputs. "
            "int8-weights needs none",
        )
    if not settings.data and settings.validation.task:
        yield "validate.task", "needs `data` with labels"


def _targets_fit(settings: Settings) -> Faults:
    build = settings.build
    for target in map(gpus.named, build.targets):
        for precision in build.precision:
            if gpus.numbers(target.compute_capability) < (oldest := KINDS[precision].compute_capability):
                yield (
                    "build.targets",
                    f"{precision} needs compute capability {oldest[0]}.{oldest[1]} or above, and {target.name} has "
                    f"{target.compute_capability}. Leave one of them out, or give each a recipe of its own",
                )
        if build.platform and target.host != "x86":
            yield "build.platform", f"builds for x86-64, and {target.name} comes with an Arm CPU; leave one of them out"


def _triton_gets_weights(settings: Settings) -> Faults:
    if settings.publish.triton and settings.build.strip_weights:
        yield "publish.triton", "Triton cannot put back what build.strip_weights leaves out; turn one of them off"


def name_faults(settings: Settings, outputs: list[str]) -> Faults:
    """Outputs that the gates name must be the engine's."""
    gates = settings.validation
    named = {f"validate.outputs.{name}": name for name in gates.outputs}
    named |= {
        f"validate.outputs.{name}.{key}": getattr(gate, key)
        for name, gate in gates.outputs.items()
        for key in ("scores", "classes")
    }
    for key, name in (named | {"validate.task.output": gates.task and gates.task.output}).items():
        if name and name not in outputs:
            yield key, f"the engine has no output `{name}`{did_you_mean(name, outputs)}"


def _declared_dimensions(settings: Settings) -> Faults:
    # A file can declare more inputs than the recipe mentions; those are checked once it has been read.
    if settings.inputs and not settings.model.path and all(t.shape is not None for t in settings.inputs.values()):
        yield from dimension_faults(settings, dimensions_of(settings))


def dimensions_of(settings: Settings) -> list[str]:
    entries = (size for tensor in settings.inputs.values() for size in (tensor.shape or []) + (tensor.values or []))
    return list(dict.fromkeys(size for size in entries if isinstance(size, str)))


def dimension_faults(settings: Settings, dimensions: list[str]) -> Faults:
    faults = list(_profile_faults(settings, dimensions))
    for section, names in (
        ("export.sizes", settings.export.sizes),
        ("benchmark.shapes", settings.benchmark.shapes),
    ):
        faults += [(f"{section}.{name}", _unknown(name, dimensions)) for name in names if name not in dimensions]
    yield from faults or _benchmark_faults(settings)


def _unknown(name: str, dimensions: list[str]) -> str:
    hint = did_you_mean(name, dimensions) or "; every size is fixed. Name the dimension under `inputs`"
    return f"no input has a dimension `{name}`{hint}"


def _profile_faults(settings: Settings, dimensions: list[str]) -> Faults:
    if dimensions and not settings.build.profiles:
        ranges = "\n      ".join(f"{name}: {{min: 1, opt: 8, max: 32}}" for name in dimensions)
        yield (
            "build.profiles",
            f"TensorRT needs the range of {', '.join(dimensions)}. Add this, with your own sizes:\n"
            f"build:\n  profiles:\n    - {ranges}",
        )
    for index, profile in enumerate(settings.build.profiles):
        unknown = [name for name in profile if name not in dimensions]
        for name in unknown:
            yield f"build.profiles.{index}.{name}", _unknown(name, dimensions)
        missing = [name for name in dimensions if name not in profile]
        if len(missing) > len(unknown):
            hint = "each entry is a whole profile, so it needs every dimension"
            yield f"build.profiles.{index}", f"gives no size for {', '.join(missing)}; {hint}"


def _benchmark_faults(settings: Settings) -> Faults:
    for misfit in settings.benchmark.misfits(profiles_of(settings), "entry of build.profiles"):
        yield "benchmark.shapes", misfit


RULES: dict[Callable[[Settings], Faults], tuple[str, ...]] = {
    _one_source: ("model.factory", "model.path", "model.hub", "model.weights"),
    _distinct_names: (),
    _real_samples_where_needed: ("data",),
    _budget_is_measured: (),
    _targets_fit: (),
    _triton_gets_weights: (),
    _declared_dimensions: ("inputs", "build.profiles", "model.path"),
}
"""Each rule, with the keys that must be right for its findings to mean anything."""
