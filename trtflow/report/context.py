"""What a template can use. docs/report.md describes each name."""

from typing import Any

from trtflow.report import accuracy, graph, overview, run, speed, variants, view
from trtflow.report.topics import topics
from trtflow.signature import Json


def context(result: Json, notice: str | None = None) -> dict[str, Any]:
    return {
        "result": result,
        "variants": [
            variant | {"speed": view.speed_rows(variant), "notes": view.notes_on(variant)}
            for variant in result["variants"]
        ],
        "notice": notice,
        "byline": run.byline(result),
        "headline": overview.headline(result),
        "evidence": view.describe_evidence(result["evidence"]),
        "highlights": overview.highlights(result),
        "findings": overview.findings(result),
        "advice": overview.advice(result),
        "side_by_side": None if view.is_from_bench(result) else variants.side_by_side(result),
        "gpus": variants.gpus_side_by_side(result),
        "engines": None if view.is_from_bench(result) else variants.engines(result),
        "speed": speed.section(result),
        "topics": topics(result),
        "accuracy": accuracy.section(result),
        "graph": graph.section(result),
        "stages": run.stages(result),
        "environment": run.environment(result),
        "recipe": run.recipe(result),
    }
