"""GPU memory by part and by profile, and host memory by step."""

from trtflow.measure.memory_parts import OWN_PARTS, PARTS
from trtflow.report.answers import known_bytes, probed
from trtflow.report.charts import MOST_SHAPES, Bar, Chart
from trtflow.report.parts import Fold, listing
from trtflow.signature import Json

_STEPS = {
    "start": "before CUDA",
    "context": "with a CUDA context",
    "loaded": "with the plan loaded",
    "run": "after running every shape",
    "closed": "after closing the engine",
}


def details(benchmark: Json) -> tuple[list[Json], list[Fold]]:
    memory, footprint = probed(benchmark, "memory"), benchmark["footprint"]
    parts = {part: (memory["parts"] if memory else footprint)[part] for part in (PARTS if memory else OWN_PARTS)}
    needs = footprint["activations_by_profile"][:MOST_SHAPES]
    largest = max(*(size or 0 for size in parts.values()), *needs, 1)

    def bar(label: str, size: int | None, style: str = "engine") -> Bar:
        return Bar(label, style, [max(size or 0, 0) / largest], known_bytes(size))

    by_part = [bar(PARTS[part], size, "engine" if part in OWN_PARTS else "third") for part, size in parts.items()]
    note = (
        "Grey is what the engine did not ask for."
        if memory
        else "The memory probe adds the CUDA context and libraries."
    )
    charts = [Chart("GPU memory", note, {"": by_part})]
    if len(needs) > 1:
        by_profile = [bar(f"profile {index}", size) for index, size in enumerate(needs)]
        charts.append(
            Chart(
                "Activations and workspace", "All profiles share one block, as large as the largest.", {"": by_profile}
            )
        )
    if not memory:
        return charts, []
    rows = [
        (label, *(known_bytes(memory["steps"][step][key]) for key in ("gpu", "host"))) for step, label in _STEPS.items()
    ]
    return charts, [Fold("Step by step", "in a fresh process", [listing(("", "GPU", "Host"), rows, ("GPU", "Host"))])]
