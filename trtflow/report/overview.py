"""The first screen: the verdict in words, the key figures, and the findings."""

from typing import NamedTuple

from trtflow.report import accuracy, answers, speed, view
from trtflow.signature import Json, describe_sizes
from trtflow.units import format_bytes

_HEADLINES = {
    "passed": "The engine matches the reference on this GPU.",
    "unverified": "No engine has been run, so nothing is known of its results or speed.",
    "failed": "A gate failed.",
    "error": "The run could not finish.",
}
_ONLY_TIMED = "The engine ran and was timed. Its results were compared with nothing."
_WORST_FIRST = list(reversed(_HEADLINES))


class Highlight(NamedTuple):
    label: str
    value: str
    detail: str
    style: str = ""


class Finding(NamedTuple):
    about: str
    text: str
    style: str
    log: str | None = None


def _worst_first(result: Json) -> list[Json]:
    """Of variants with the same verdict, the fastest comes first."""

    def order(variant: Json) -> tuple[int, float]:
        latency = sum(row["latency_ms"]["p50"] for row in view.speed_rows(variant))
        return _WORST_FIRST.index(variant["verdict"]), latency or float("inf")

    return sorted(result["variants"], key=order)


def headline(result: Json) -> str:
    verdict, variants = result["verdict"], result["variants"]
    sentences = [_HEADLINES[verdict]]
    if view.is_from_bench(result):
        return _ONLY_TIMED if verdict == "unverified" else sentences[0]
    if verdict == "unverified" and any(map(accuracy.of_the_engine, variants)):
        sentences = ["Not every engine has been run."]
    elif verdict == "passed" and len(variants) > 1:
        sentences = ["Each variant's engine matches the reference on this GPU."]
    if withheld := [variant["name"] for variant in variants if not variant["engine"]]:
        sentences.append(f"Not published: {', '.join(withheld)}.")
    if result["exit_code"] and verdict == "unverified":
        sentences.append(view.WITHOUT_A_GPU)
    return " ".join(sentences)


def _why_missing(result: Json, stage: str, variant: Json) -> str:
    for run in result["stages"]:
        if (run["stage"], run["variant"]) == (stage, variant["name"]) and run["status"] in ("skipped", "failed"):
            return str(run["reason"]) if run["status"] == "skipped" else f"the {stage} stage failed"
    return "the framework could not be timed on this GPU"


def _speed(result: Json, variant: Json) -> list[Highlight]:
    rows = view.speed_rows(variant)
    if speedup := speed.describe_speedup(rows):
        detail = f"over {variant['baseline']['framework']}; p50 latency at {view.counted(len(rows), 'shape')}"
        highlights = [Highlight("Speed-up", speedup, detail)]
    elif view.is_from_bench(result):
        best = max(rows, key=lambda row: row["samples_per_second"])
        detail = f"samples/s at {describe_sizes(best['sizes'])}"
        highlights = [Highlight("Throughput", view.figure(best["samples_per_second"]), detail)]
    else:
        why = _why_missing(result, "baseline" if rows else "benchmark", variant)
        highlights = [Highlight("Speed-up", "not measured", why, "muted")]
    for row in rows[:1]:
        p50, p99 = (view.figure(row["latency_ms"][name]) for name in ("p50", "p99"))
        highlights.append(Highlight("Latency", f"{p50} ms", f"p50 at {describe_sizes(row['sizes'])}; p99 {p99} ms"))
    return highlights


def _accuracy(variant: Json) -> Highlight:
    failure = next((comparison for comparison in variant["accuracy"] if comparison["passed"] is False), None)
    if not (shown := failure or next(reversed(variant["accuracy"]), None)):
        return Highlight("Accuracy", "not checked", "the run could not get this far", "muted")
    detail = f"{view.SUBJECTS[shown['stage']]}: {view.describe_comparison(shown)}"
    if failure:
        return Highlight("Accuracy", "diverges", detail, "failed")
    # A graph that passed on the CPU says nothing of its engine, so it must not look green here.
    if shown["stage"] != "build" or not shown["passed"]:
        return Highlight("Accuracy", "engine not run", detail, "unverified")
    return Highlight("Accuracy", view.error_figure(shown["worst_error"]), detail, "passed")


def _memory(benchmark: Json) -> list[Highlight]:
    if not benchmark or "engine_memory" not in benchmark:
        return []
    own = format_bytes(benchmark["engine_memory"])
    if total := (answers.probed(benchmark, "memory") or {}).get("total"):
        return [Highlight("GPU memory", format_bytes(total), f"a whole process; {own} is the engine's own")]
    return [Highlight("GPU memory", own, "the engine's own, without the CUDA context")]


def highlights(result: Json) -> Json:
    """Of the variant that decides the run's verdict. None if no variant got as far as a graph of its own."""
    variant = next(iter(_worst_first(result)), None)
    if not variant or not (variant["precision"] or variant["benchmark"]):
        return None
    is_bench = view.is_from_bench(result)
    figures = [*_speed(result, variant), *([] if is_bench else [_accuracy(variant)]), *_memory(variant["benchmark"])]
    if variant["build"]:
        where = "the plan's size" if is_bench else variant["engine"] or "not published"
        figures.append(Highlight("Engine", format_bytes(variant["build"]["bytes"]), where))
    note = ""
    if variant["benchmark"]:
        timed = sum(other["verdict"] == variant["verdict"] for other in result["variants"] if other["benchmark"])
        note = f"the fastest of {timed}; " * (timed > 1) + f"speed {speed.describe_date(variant, result['stages'])}"
    shown = (entry.get("gpu") for entry in variant["engines"] if entry["verdict"] == variant["verdict"])
    note = "; ".join(filter(None, [(gpu := next(shown, None)) and f"on {gpu}", note]))
    return {"variant": variant["name"], "note": note, "figures": figures}


def advice(result: Json) -> dict[str, list[Json]]:
    """Each variant's findings on its speed and memory, beginning with the variant of the key figures."""
    return {variant["name"]: found for variant in _worst_first(result) if (found := view.advice_on(variant))}


def findings(result: Json) -> list[Finding]:
    """What several variants have in common is said once."""
    sharing: dict[str, list[Json]] = {}
    for variant in _worst_first(result):
        for note in view.notes_on(variant):
            sharing.setdefault(note, []).append(variant)
    found = [
        Finding(", ".join(variant["name"] for variant in variants), note, variants[-1]["verdict"])
        for note, variants in sharing.items()
    ]
    for run in (run for run in result["stages"] if run["status"] == "failed"):
        is_told = any((run["reason"] or "") in text for text in (result["error"] or "", *sharing))
        what = f"{run['subject']} probe" if run["stage"] == "benchmark" and run["subject"] else f"{run['stage']} stage"
        text = f"The {what} failed" + ("." if is_told else f": {run['reason']}")
        found.append(Finding(run["variant"] or "run", text, "failed", run["log"]))
    found += [Finding("run", warning, "unverified") for warning in result["warnings"]]
    for engine in result["older_engines"]:
        found.append(Finding("folder", f"`{engine}` is an older engine, from an earlier run.", "unverified"))
    return found
