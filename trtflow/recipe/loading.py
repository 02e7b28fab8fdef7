"""From a file and overrides to a checked recipe, or to every error at once."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trtflow.errors import RecipeError, WrongRecipeError, did_you_mean
from trtflow.recipe import document, merging, rules
from trtflow.recipe.document import Node, Place, Problem
from trtflow.recipe.schema import Settings
from trtflow.recipe.sections.runtime import why_not_split
from trtflow.recipe.spelling import dotted, without_places
from trtflow.recipe.unknown_keys import explain_unknown_key, intended_key
from trtflow.recipe.values import VARIABLE, expand_variables, kind_of
from trtflow.signature import Profile, Signature, Sizes

MAX_EXTENDS = 16

Overrides = Mapping[str, Any] | Iterable[str]

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "a single value",
    "list": "a list",
    "tuple": "a list",
    "dict": "keys with values",
    "model": "keys with values",
}


@dataclass(frozen=True)
class Recipe:
    """A checked recipe. Paths in `settings` are relative to `folder`."""

    path: Path
    settings: Settings
    root: Node

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return self.settings.name or self.path.stem

    @property
    def profiles(self) -> list[Profile]:
        return rules.profiles_of(self.settings)

    @property
    def benchmark_sizes(self) -> list[Sizes]:
        return self.settings.benchmark.sizes(self.profiles)

    @property
    def calibration_samples(self) -> int:
        """How many samples are held back from validation; none unless a variant calibrates on them."""
        return self.settings.build.calibration_samples if rules.calibrated_precisions(self.settings) else 0

    def with_build(self, **values: object) -> Recipe:
        build = self.settings.build.model_copy(update=values)
        return replace(self, settings=self.settings.model_copy(update={"build": build}))

    def as_typed(self) -> Any:
        """With `extends` and overrides applied, and `${VAR}` unexpanded."""
        return json.loads(json.dumps(self.root.plain()))

    @cached_property
    def _variables(self) -> dict[str, str]:
        typed = json.dumps(self.root.plain())
        home = {"~": os.path.expanduser("~")} if re.search(r'"~[/\\]', typed) else {}
        return {f"${{{name}}}": os.environ.get(name, "") for name in VARIABLE.findall(typed)} | home

    @property
    def variables(self) -> list[str]:
        """The names in its `${VAR}`s."""
        return [name[2:-1] for name in self._variables if name != "~"]

    @cached_property
    def named_folders(self) -> dict[str, str]:
        """Each `${VAR}` and `~` that stands for an absolute path, the longest first."""
        found = {name: os.path.normpath(value) for name, value in self._variables.items() if os.path.isabs(value)}
        return dict(sorted(found.items(), key=lambda item: -len(item[1])))

    def unexpanded(self, text: str) -> str:
        """Puts `${VAR}` back, for what is recorded. A very short value would match too much else."""
        for name, value in sorted(self._variables.items(), key=lambda item: -len(item[1])):
            text = text.replace(value, name) if len(value) > 3 else text
        return text

    @property
    def _values(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"version"})

    @cached_property
    def spelled_out(self) -> dict[str, str]:
        """By dotted key, each value that is set, the same however it was typed."""
        return self._spelled(self._values)

    @cached_property
    def spelled_for_anywhere(self) -> dict[str, str]:
        """Without this machine's folders, but in `model.args`, where a path may be more than the bytes behind it."""
        portable = self._spelled(without_places(self._values, self.folder, tuple(self.named_folders.values())))
        return portable | {key: text for key, text in self.spelled_out.items() if key.startswith("model.args.")}

    def _spelled(self, values: dict[str, Any]) -> dict[str, str]:
        # Their order counts, and an output may be no more than a name.
        names = {side: list(values[side]) for side in ("inputs", "outputs") if values.get(side)}
        return {key: self.unexpanded(text) for key, text in sorted((dotted(values) | dotted(names)).items())}

    def explain(self, key: str, message: str) -> str:
        return str(_problem_at(self.root, key.split("."), message))

    def check_dimensions(self, signature: Signature) -> None:
        self._refuse(rules.dimension_faults(self.settings, signature.dimensions))

    def check_outputs(self, signature: Signature) -> None:
        self._refuse(rules.name_faults(self.settings, [tensor.name for tensor in signature.outputs]))
        faults = (why_not_split(size, signature, self.profiles) for size in self.settings.runtime.split)
        self._refuse(("runtime.split", fault) for fault in dict.fromkeys(faults) if fault)

    def _refuse(self, faults: rules.Faults) -> None:
        if explained := [self.explain(key, message) for key, message in faults]:
            raise RecipeError("\n".join(explained))


def load_recipe(path: str | os.PathLike[str], set: Overrides = ()) -> Recipe:
    """Reads and checks a recipe. `set` overrides values: `{"build.workspace": "1GiB"}`, or `KEY=VALUE` texts."""
    file = Path(os.path.abspath(path))
    problems: list[Problem] = []
    try:
        root = _read(file, os.fspath(path), problems, ())
    except RecipeError as error:
        if file.is_file():
            raise WrongRecipeError(str(error), file, file.stem) from error
        raise
    return _checked(file, root, set, problems, file.parent)


def recipe_without_files(file: Path, typed: Any, set: Overrides) -> Recipe:
    """From what `as_typed` gave on another machine. `file` stands for the recipe's."""
    problems: list[Problem] = []
    root = document.parse(json.dumps(typed, ensure_ascii=False).encode(), file.name, file.parent, problems)
    return _checked(file, root, set, problems, None)


def with_changes(recipe: Recipe, set: Overrides) -> Recipe:
    return _checked(recipe.path, recipe.root, set, [], recipe.folder)


def _checked(file: Path, root: Node, set: Overrides, problems: list[Problem], folder: Path | None) -> Recipe:
    pairs = [f"{k}={json.dumps(v, default=str)}" for k, v in set.items()] if isinstance(set, Mapping) else set
    for pair in [pairs] if isinstance(pairs, str) else pairs:
        root = merging.override(root, pair, file.parent, problems)
    settings = _validate(root, folder, problems)
    if problems or not settings:
        problems.sort(key=lambda problem: (problem.place.file, problem.place.line or 0))
        typed = (name := root.child("name")) and name.value
        message = "\n".join(dict.fromkeys(map(str, problems)))
        raise WrongRecipeError(message, file, Path(typed).name if isinstance(typed, str) else file.stem)
    return Recipe(file, settings, root)


def _read(file: Path, shown: str, problems: list[Problem], extending: tuple[Path, ...]) -> Node:
    try:
        with file.open("rb") as stream:
            source = stream.read(document.MAX_BYTES + 1)
    except OSError as error:
        recipes = [other.name for other in file.parent.glob("*.y*ml") if other != file]
        raise RecipeError(f"cannot read {shown}: {error.strerror}{did_you_mean(file.name, recipes)}") from error
    root = document.parse(source, shown, file.parent, problems)
    if not isinstance(root.value, dict):
        raise RecipeError(f"{shown}: a recipe holds keys with values, at least `model: {{path: model.onnx}}`")
    extends = root.value.pop("extends", None)
    if not extends or extends.value is None:
        return root
    try:
        if not isinstance(extends.value, str):
            raise ValueError("names one recipe file")
        base = Path(os.path.normpath(file.parent / expand_variables(extends.value)))
        if base in (*extending, file) or len(extending) >= MAX_EXTENDS:
            raise ValueError(f"goes round in a circle, or past the limit of {MAX_EXTENDS} files")
        if not base.is_file():
            raise ValueError(f"there is no file `{extends.value}`")
    except ValueError as error:
        raise RecipeError(f"{extends.place}: extends: {error}") from error
    inherited = _read(base, os.path.join(os.path.dirname(shown), extends.value), problems, (*extending, file))
    # Two recipes with one name would publish over each other.
    assert isinstance(inherited.value, dict)
    inherited.value.pop("name", None)
    return merging.overlay(inherited, root)


def _problem_at(root: Node, path: Iterable[str | int], message: str) -> Problem:
    node: Node | None = root
    place: Place = root.place
    key = ""
    for part in path:
        # A bare value that stands for a list or a section is shown under the key that was typed.
        if node and isinstance(node.value, str):
            break
        key += f"[{part}]" if node and isinstance(node.value, list) else f".{part}"
        node = node and node.child(part)
        place = node.place if node else place
    return Problem(place, key.removeprefix("."), message)


def _describe(error: Any) -> str:
    kind, found = error["type"], error["input"]
    if kind == "extra_forbidden":
        return explain_unknown_key(error["loc"])
    if kind == "missing":
        return "is required"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind.endswith(("_type", "_parsing")) and kind.partition("_")[0] in _EXPECTED:
        shown = f"`{found}`" if isinstance(found, str) else kind_of(found)
        return f"expected {_EXPECTED[kind.partition('_')[0]]}, found {shown}"
    return str(error["msg"]).removeprefix("Input ").replace(" after validation", "")


def _validate(root: Node, folder: Path | None, problems: list[Problem]) -> Settings | None:
    data = root.plain()
    wrong: list[str] = []
    try:
        settings = Settings.model_validate(data, context=folder)
    except ValidationError as failure:
        # The rules that span keys still run, on what is left without the wrong ones.
        for error in failure.errors():
            problems.append(_problem_at(root, error["loc"], _describe(error)))
            _drop(data, error["loc"])
            is_unknown = error["type"] == "extra_forbidden"
            wrong.append((is_unknown and intended_key(error["loc"])) or ".".join(map(str, error["loc"])))
        try:
            settings = Settings.model_validate({"model": {}} | data, context=folder)
        except ValidationError:
            return None
    for rule, needs in rules.RULES.items():
        if not any(key.startswith(need) or need.startswith(key) for key in wrong for need in needs):
            problems += [_problem_at(root, key.split("."), message) for key, message in rule(settings)]
    return settings


def _drop(data: dict[str, Any], path: tuple[str | int, ...]) -> None:
    section = str(path[0])
    if len(path) == 1 or section == "data" or not isinstance(data.get(section), dict):
        data.pop(section, None)
    else:
        data[section].pop(path[1], None)
