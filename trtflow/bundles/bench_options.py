"""`bench`'s options, which are read as a recipe's `benchmark` section is."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic import ValidationError

from trtflow.errors import RecipeError, did_you_mean
from trtflow.recipe.sections.benchmark import Benchmark, Budget
from trtflow.signature import Json, Profile


def _as_typed(value: object) -> Json:
    if isinstance(value, Mapping):
        return {str(name): _as_typed(item) for name, item in value.items()}
    return ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)


def _explain(fault: Json) -> str:
    option, *within = (part for part in fault["loc"] if isinstance(part, str))
    said = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        said = f"there is no such budget{did_you_mean(within[0], Budget.known_keys())}"
    return " ".join([f"--{option.replace('_', '-')}", *within[:1]]) + f": {said}"


def settings_from(**options: object) -> Benchmark:
    typed = {name: _as_typed(value) for name, value in options.items() if value is not None}
    try:
        return Benchmark.model_validate({name: value for name, value in typed.items() if value})
    except ValidationError as error:
        raise RecipeError("\n".join(map(_explain, error.errors()))) from None


def check_shapes(settings: Benchmark, profiles: Sequence[Profile]) -> None:
    for name in settings.shapes.keys() - profiles[0].keys():
        hint = did_you_mean(name, profiles[0]) or "; every size is fixed"
        raise RecipeError(f"--shapes: the engine has no dimension `{name}`{hint}")
    if misfit := next(settings.misfits(profiles, "profile"), None):
        taken = (", ".join(f"{name}={low}..{high}" for name, (low, _, high) in each.items()) for each in profiles)
        raise RecipeError(f"--shapes: {misfit}. The engine takes {' or '.join(taken)}")
