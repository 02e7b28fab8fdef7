"""A recipe's top level. The JSON Schema and docs/recipe-reference.md are generated from here."""

from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from trtflow.recipe import values as v
from trtflow.recipe.section import Section, key
from trtflow.recipe.sections.benchmark import Benchmark
from trtflow.recipe.sections.build import Build
from trtflow.recipe.sections.data import Data
from trtflow.recipe.sections.deps import Deps
from trtflow.recipe.sections.graph import Cleanup, Export
from trtflow.recipe.sections.model import Input, Model, Output
from trtflow.recipe.sections.publish import Publish
from trtflow.recipe.sections.report import Report
from trtflow.recipe.sections.runtime import Runtime
from trtflow.recipe.sections.validate import Validate


def _names_to_mapping(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    names = [v.scalar(name) for name in (value if isinstance(value, list) else v.scalar(value).split(","))]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"`{repeated[0]}` is listed twice")
    return dict.fromkeys(names)


class Settings(Section):
    version: int = key(1, "The recipe format.")
    extends: str | None = key(None, "A recipe whose values this one overrides.")
    name: v.FolderName | None = key(None, "Default: the file's stem.")
    model: Model = key(..., "Exactly one of `factory`, `path` and `hub`.")
    inputs: dict[str, Input] = key({}, "Optional where the model's file declares them.")
    outputs: Annotated[dict[str, Output], BeforeValidator(_names_to_mapping)] = key(
        {}, "A list that names a tensor or tuple result, or selects from named outputs."
    )
    data: Data | None = key(None, "Samples to validate on. Default: generated ones, which are weaker evidence.")
    deps: Deps = key({}, "What your code depends on that trtflow cannot see.", validate_default=True)
    export: Export = key({}, "", validate_default=True)
    cleanup: Cleanup = key({}, "", validate_default=True)
    build: Build = key({}, "", validate_default=True)
    runtime: Runtime = key({}, "", validate_default=True)
    validation: Validate = key({}, "", validate_default=True, alias="validate")
    benchmark: Benchmark = key({}, "", validate_default=True)
    report: Report = key({}, "", validate_default=True)
    publish: Publish = key({}, "", validate_default=True)

    @field_validator("version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != 1:
            raise ValueError(f"this trtflow reads recipes of version 1, not {version}; upgrade trtflow")
        return version


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, getattr(annotation, "__args__", ()))), None)


def subsections(section: type[Section]) -> dict[str, type[Section]]:
    found = {field.alias or name: _section_in(field.annotation) for name, field in section.model_fields.items()}
    return {name: inner for name, inner in found.items() if inner}
