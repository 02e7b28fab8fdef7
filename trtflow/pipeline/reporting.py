"""Fills the output folder: engines, logs, result.json and the report."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.pipeline import publishing, triton_repository
from trtflow.pipeline.bundle import files_of, publish_reproduction, publish_variant
from trtflow.pipeline.merging import by_variant, worst_of
from trtflow.pipeline.observer import Observer
from trtflow.pipeline.publishing import OutputFolder
from trtflow.pipeline.result import Result, Variant
from trtflow.pipeline.variant import Candidate
from trtflow.report.rendering import check_template, write_report
from trtflow.store.blobs import Blobs
from trtflow.store.location import cache_root
from trtflow.store.locks import held
from trtflow.units import now

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe

UNFINISHED = "The run was interrupted, or is still under way."
_AS_FILE_NAME = str.maketrans(" ", "-", "()")


@contextlib.contextmanager
def taking_a_turn(folder: Path, observer: Observer) -> Iterator[OutputFolder]:
    with held(folder / publishing.LOCK, lambda: observer.waiting(f"another run that uses {folder}")):
        yield OutputFolder(folder, Blobs(cache_root()))


def write_result(out: OutputFolder, result: Result, template: Path | None = None) -> None:
    published = {variant.engine for variant in result.variants}
    result.finished, result.older_engines = now(), [engine for engine in out.engines() if engine not in published]
    for variant in result.variants:
        variant.older_engine = next((e for e in result.older_engines if e.partition("/")[0] == variant.name), None)
    document = result.to_json()
    out.write(publishing.RESULT, publishing.encode(document))
    write_report(lambda page: out.write(publishing.REPORT, page), document, template)


def template_of(recipe: Recipe) -> Path | None:
    return recipe.folder / template if (template := recipe.settings.report.template) else None


def begin_run(out: OutputFolder, recipe: Recipe, variants: list[str], gpus: list[str | None]) -> None:
    """Refuses now what would otherwise go wrong once the work is done."""
    if template := template_of(recipe):
        check_template(template)
    out.refuse_to_overwrite_others([*variants, *(f"{variant}/{gpu}" for variant in variants for gpu in gpus[1:])])
    triton_repository.refuse_to_overwrite_others(out, recipe, variants)
    # What is left if this process is killed.
    write_result(out, Result(recipe.name, error=UNFINISHED))


def _may_publish(variant: Variant, allow_unverified: bool) -> bool:
    return variant.verdict == "passed" or (variant.verdict == "unverified" and allow_unverified)


def blobs_to_publish(result: Result, candidates: list[Candidate], allow_unverified: bool) -> Iterator[str]:
    for variant, group in zip(result.variants, by_variant(candidates), strict=True):
        yield from worst_of(group).reproduction
        for candidate in group if _may_publish(variant, allow_unverified) else ():
            yield from files_of(candidate).values()


def publish_run(
    out: OutputFolder, recipe: Recipe, result: Result, candidates: list[Candidate], allow_unverified: bool
) -> None:
    for variant, group in zip(result.variants, by_variant(candidates), strict=True):
        if _may_publish(variant, allow_unverified):
            publish_variant(out, variant, group, recipe, result)
        publish_reproduction(out, variant, worst_of(group).reproduction)
    publish_logs(out, result)
    write_result(out, result, template_of(recipe))


def publish_logs(out: OutputFolder, result: Result) -> None:
    logged = [(run, f"{run.label.translate(_AS_FILE_NAME)}.log") for run in result.stages if run.log]
    written = out.mirror(publishing.LOGS, {name: Path(run.log or "").name for run, name in logged})
    for run, name in logged:
        run.log = f"{publishing.LOGS}/{name}" if name in written else run.log


def replace_an_earlier_result(folder: Path, result: Result, observer: Observer) -> None:
    """So that a recipe that no longer loads does not leave `passed` behind. It makes no new folder."""
    if (folder / publishing.OWN_FOLDER).is_dir():
        with taking_a_turn(folder, observer) as out:
            out.refuse_to_overwrite_others([])
            write_result(out, result)
