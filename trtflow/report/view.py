"""The sentences and tables that the report and the terminal summary share."""

import textwrap

from trtflow.precision.kinds import KINDS
from trtflow.signature import Json
from trtflow.units import format_figure

SUBJECTS = {
    "export": "ONNX after export, on the CPU",
    "cleanup": "ONNX after cleanup, on the CPU",
    "precision": "Final ONNX, on the CPU",
    "build": "Engine, on the GPU",
}
WITHOUT_A_GPU = (
    "Run this on a machine with the GPU that it is for, or publish it as unverified with --allow-unverified."
)

figure = format_figure


def with_noise(timings: Json) -> str:
    """A median, and half the range of the medians of the run's parts."""
    return f"{figure(timings['p50'])} ±{timings['noise'] / 2 / (timings['p50'] or 1):.0%}"


def error_figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1e}" if value else "0"


def times(factor: str) -> str:
    return f"{factor}\N{MULTIPLICATION SIGN}"


def describe_time(stamp: str) -> str:
    """`2030-01-02T03:04:05Z` as `2030-01-02 03:04 UTC`."""
    return f"{stamp[:10]} {stamp[11:16]} UTC"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_evidence(evidence: Json) -> str | None:
    if not evidence:
        return None
    if evidence.get("is_constant"):
        return (
            f"The model gave the same outputs for all {evidence['samples']} samples, so the comparison PROVES LITTLE. "
            "See that its weights are loaded, and give `data` that it responds to."
        )
    if evidence["inputs"] == "generated":
        return (
            f"Compared on {evidence['samples']} generated samples, which is weaker evidence than real ones: "
            "add `data` to the recipe."
        )
    rest = "; it holds more, which validate.samples would take in" if evidence["more_in_data"] else ""
    held_out = ", held out from calibration" if evidence["held_out"] else ""
    return f"Compared on {evidence['samples']} samples from `data`{held_out}{rest}."


def describe_shares(shares: dict[str, float]) -> str:
    return ", ".join(f"{share:.0%} {dtype}" for dtype, share in shares.items() if share >= 0.005) or "unknown"


def describe_precision(precision: Json) -> str:
    return f"multiply-adds: {describe_shares(precision['multiply_adds'])}; nodes: {describe_shares(precision['nodes'])}"


def fallback_warning(variant: Json) -> str | None:
    """For a variant that has less than half of its work in the precision of its name."""
    if not (achieved := variant["precision"]):
        return None
    kind, shares = KINDS[variant["name"]], achieved["multiply_adds"] or achieved["products"] or achieved["nodes"]
    wanted = (
        kind.floats if not kind.weights else kind.weights if kind.quantizes_activations else f"{kind.weights} weights"
    )
    if not shares or shares.get(wanted, 0) >= 0.5:
        return None
    return f"MOSTLY NOT {variant['name'].upper()}: it computes in {describe_shares(shares)}."


def notes_on(variant: Json) -> list[str]:
    """The findings, and what else a reader of the verdict should know."""
    notes = [*filter(None, [fallback_warning(variant)]), *variant["findings"]]
    if folder := (variant["divergence"] or {}).get("folder"):
        size = counted(variant["divergence"]["nodes"], "node")
        notes.append(f"{folder}/ holds a graph of {size} and the inputs that show it.")
    if operators := variant["build"] and variant["build"]["still_in_tf32"]:
        notes.append(
            f"TensorRT-RTX computes {', '.join(operators)} in TF32 even in an fp32 engine, which costs about 1e-3. "
            "`precision: tf32` allows for that."
        )
    return notes


def advice_on(variant: Json) -> list[Json]:
    """The findings on its speed and memory, which results of earlier versions lack."""
    return list((variant["benchmark"] or {}).get("findings", ()))


def is_from_bench(result: Json) -> bool:
    return bool(result.get("command") == "bench")


def speed_rows(variant: Json) -> list[Json]:
    """Each shape's figures, with the framework's beside them where it was timed."""
    rows = variant["benchmark"]["rows"] if variant["benchmark"] else []
    others = variant["baseline"]["rows"] if variant["baseline"] else [None] * len(rows)
    return [
        row | {"baseline": other, "speedup": other and other["latency_ms"]["p50"] / row["latency_ms"]["p50"]}
        for row, other in zip(rows, others, strict=False)
    ]


def describe_comparison(comparison: Json) -> str:
    if comparison["skipped"]:
        return "not checked"
    parts = [textwrap.shorten(row["fault"], 60, placeholder="…") for row in comparison["rows"] if "fault" in row][:1]
    if not parts:
        parts.append(f"worst error {error_figure(comparison['worst_error'])} (max_error {comparison['limit']:g})")
    if task := comparison["task"]:
        parts.append(f"{task['metric']} {task['found']:.4g} against the reference's {task['reference']:.4g}")
    return ", ".join(parts)
