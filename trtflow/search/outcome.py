"""What `tune` found, as data, as a table and as a recipe."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtflow.errors import RecipeError
from trtflow.pipeline.result import FORMAT, Variant
from trtflow.signature import Json, describe_sizes
from trtflow.units import format_bytes, in_columns

if TYPE_CHECKING:
    from trtflow.search.searching import Step


@dataclass
class Tuned:
    objective: str
    gpu: str
    verdict: str
    findings: list[str]
    worst_error: float | None
    changes: dict[str, Json]
    """By dotted key; empty where nothing was better."""
    steps: list[Json]
    """Each option, what came of it, and its `ratios` to the best engine before it."""
    race: Json
    """The starting point and the winner, timed in turns. None where the former does not pass."""
    file: Path | None = None

    @classmethod
    def of(cls, objective: str, gpu: str, steps: list[Step], winner: Variant, race: Json, changes: Json) -> Tuned:
        listed = [
            {"option": step.option.label, "outcome": step.outcome, "ratios": step.ratios and asdict(step.ratios)}
            for step in steps
        ]
        error = winner.accuracy[-1]["worst_error"] if winner.accuracy else None
        return cls(objective, gpu, winner.verdict, winner.findings, error, changes, listed, race)

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failed": 1}.get(self.verdict, 3)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | asdict(self) | {"file": self.file and str(self.file)}

    def tables(self) -> list[str]:
        if not self.race:
            return []
        figures = {"gpu_ms": "GPU ms", "latency_ms": "latency ms", "pipelined_ms": "ms a batch in `map`"}
        figures = {key: title for key, title in figures.items() if key in self.race["rows"][0]}
        speed = [
            [describe_sizes(row["sizes"]), *("{:.3f} -> {:.3f}".format(*row[key]) for key in figures)]
            for row in self.race["rows"]
        ]
        tried = [
            [step["option"], *(f"{x:.2f}" for x in step["ratios"].values()), step["outcome"]]
            if step["ratios"]
            else [step["option"], "", "", "", step["outcome"]]
            for step in self.steps
            if step["outcome"] != "does not apply"
        ]
        memory = " -> ".join(map(format_bytes, self.race["memory"]))
        error = "" if self.worst_error is None else f" Worst error {self.worst_error:.1e}."
        return [
            f"Tuned for {self.objective} on the {self.gpu}. Weights and buffers: {memory}.{error}",
            "",
            *in_columns([["shape", *figures.values()], *speed]),
            "",
            "Each option over the best before it; below 1 is a gain.",
            *in_columns([["option", "GPU time", "a call", "memory", "outcome"], *tried]),
        ]


def write_recipe(tuned: Tuned, file: Path, original: Path) -> Path:
    import yaml

    document: Json = {}
    for key, value in tuned.changes.items():
        section, name = key.split(".")
        document.setdefault(section, {})[name] = value
    comment = "".join(f"# {''.join(filter(str.isprintable, line))}".rstrip() + "\n" for line in tuned.tables())
    document = {"extends": original.name} | document
    text = yaml.safe_dump(document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(f"{comment}\n{text}")
    except OSError as error:
        raise RecipeError(f"cannot write {file}: {error.strerror}. Give --out; the search itself is cached") from error
    return file
