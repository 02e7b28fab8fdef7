"""The closing lines of `apply` and `bench`, on standard error."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

import click

from trtflow.pipeline.result import Result
from trtflow.signature import Json, describe_sizes
from trtflow.units import format_bytes

_COLOURS = {"passed": "green", "unverified": "yellow", "failed": "red", "error": "red"}


def _shown(path: Path) -> str:
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)


def _about_variant(variant: Json, out: Path | None, cached: Container[str | None]) -> Iterator[str]:
    from trtflow.report import answers, view

    if variant["precision"]:
        kept = len(variant["precision"]["kept"])
        yield view.describe_precision(variant["precision"]) + (f"; {kept} kept in a higher precision" if kept else "")
    for comparison in variant["accuracy"]:
        yield f"{view.SUBJECTS[comparison['stage']]}: {view.describe_comparison(comparison)}"
    for row in view.speed_rows(variant):
        gpu, latency = view.figure(row["gpu_ms"]["p50"]), row["latency_ms"]
        line = f"{describe_sizes(row['sizes'])}: GPU {gpu} ms, latency {view.figure(latency['p50'])} ms"
        line += f" (p99 {view.figure(latency['p99'])}), {view.figure(row['samples_per_second'])} samples/s"
        yield line + (f", {row['speedup']:.1f}x {variant['baseline']['framework']}" if row["speedup"] else "")
    if variant["benchmark"] and variant["benchmark"]["measured"] in cached:
        yield f"speed is from the cache, measured {view.describe_time(variant['benchmark']['measured'])}"
    if variant["benchmark"] and variant["benchmark"].get("probes"):
        yield from answers.all_on(variant["benchmark"])
    for found in view.advice_on(variant):
        yield from (click.style(found["text"], bold=True), f"  {found['evidence']}", f"  {found['advice']}")
    for finding in view.notes_on(variant):
        yield from finding.splitlines()
    for entry in (entry for entry in variant["engines"] if "gpu" in entry):
        yield f"{entry['gpu']}: {entry['verdict']}"
    if out and variant["engine"]:
        yield from (f"published {_shown(out / entry['engine'])}" for entry in variant["engines"] if entry["engine"])
    elif out:
        older = variant["older_engine"]
        yield "not published" + (f"; {_shown(out / older)} is an older engine" if older else "")


def _lines(result: Result) -> Iterator[str]:
    from trtflow.report import view

    cached = {
        run.made for run in result.stages if (run.stage, run.subject, run.status) == ("benchmark", None, "cached")
    }
    published_in = result.out if result.command == "apply" else None
    for variant in result.to_json()["variants"]:
        yield f"\n{variant['name']}: {click.style(variant['verdict'], _COLOURS[variant['verdict']], bold=True)}"
        yield from (f"  {line}" for line in _about_variant(variant, published_in, cached))
    yield ""
    if evidence := view.describe_evidence(result.evidence):
        yield evidence
    if result.verdict == "unverified" and result.exit_code:
        yield view.WITHOUT_A_GPU
    for run in result.stages:
        if run.status == "failed" and run.log:
            yield f"Log of {run.label}: {_shown((result.out or Path()) / run.log)}"
    if result.archive:
        yield f"Wrote {_shown(Path(result.archive))}, with the weights and samples. Finish with `trtflow apply` on it."
    if result.pushed:
        yield f"Pushed {view.counted(result.pushed['results'], 'result')}, {format_bytes(result.pushed['bytes'])}."
    if result.out:
        yield f"Report: {_shown(result.out / 'report.html')}"


def print_summary(result: Result) -> None:
    if result.variants:
        click.echo("\n".join(_lines(result)), err=True)
