"""Holds the FP32 graph to a narrow gate, since that of a lower precision would let a subtly wrong one through."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from trtflow.pipeline.gates import Gates
from trtflow.pipeline.shared import SharedStages
from trtflow.signature import Json, corners
from trtflow.stages import check, trial
from trtflow.stages.contract import Task
from trtflow.store.records import Record

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe

_MAX_ERROR = 1e-3
NOTE = (
    f"Before its precision is lowered, a graph must be within {_MAX_ERROR:g}. "
    "If this difference is meant, set validate.max_error."
)


def _applies(recipe: Recipe, shared: SharedStages) -> bool:
    """Not where the user has chosen the gates, or where the graph is known to round or approximate."""
    validation, is_rounded = recipe.settings.validation, shared.cleanup.facts["precisions"]
    is_approximate = "tanh_gelu" in recipe.settings.cleanup.rewrite
    return validation.max_error is None and not (validation.outputs or is_rounded or is_approximate)


def failures(recipe: Recipe, shared: SharedStages, run: Callable[[Task], Record]) -> list[Json]:
    """On one batch, which all variants share. The exported graph is compared only if the cleaned one fails."""
    if not _applies(recipe, shared):
        return []
    gates = Gates(recipe.settings.validation.model_copy(update={"max_error": _MAX_ERROR, "task": None}), ["fp32"])
    sizes = [case["sizes"] for case in shared.reference.result().facts["cases"]]
    case, found = sizes.index(corners(recipe.profiles[0])[1]), list[Json]()
    graphs = {"cleanup": (shared.cleanup, shared.reference), "export": (shared.export, shared.models_reference)}
    for stage, (graph, reference) in graphs.items():
        facts, files = trial.on_cases(reference.result(), [case])
        batch = replace(reference.result(), facts=facts, artifacts={"cases": files})
        comparison = gates.judge(
            stage, run(check.task(graph, batch, gates.to_measure, None, f"{stage}, in FP32")).facts
        )
        if comparison["passed"] is not False:
            break
        found.append(comparison | {"rows": [row | {"case": case} for row in comparison["rows"]]})
    return found
