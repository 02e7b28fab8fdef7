"""What a run found. `result.json`, the report and the terminal summary all show this."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from trtflow.signature import Json
from trtflow.stages.contract import Task, label_of

FORMAT = 1

Verdict = Literal["passed", "unverified", "failed", "error"]
VERDICTS: tuple[Verdict, ...] = ("passed", "unverified", "failed", "error")
"""Best to worst."""


@dataclass
class StageRun:
    stage: str
    variant: str | None
    status: Literal["ran", "cached", "skipped", "failed", "would run", "may run"]
    """The last two only in a plan."""
    seconds: float = 0.0
    reason: str | None = None
    subject: str | None = None
    made: str | None = None
    """When its result was produced, which for a cached stage was an earlier run."""
    log: str | None = None
    gpu: str | None = None
    node: str | None = None
    """On a cluster: the type of GPU that it was for, and where it ran."""

    @classmethod
    def of(cls, task: Task) -> "StageRun":
        return cls(task.stage.name, task.variant, "cached", subject=task.subject, gpu=task.gpu)

    @property
    def label(self) -> str:
        return label_of(self.stage, self.variant, self.gpu, self.subject)


@dataclass
class Variant:
    name: str
    verdict: Verdict = "unverified"
    engine: str | None = None
    """Relative to the output folder; None unless this run published it."""
    onnx: str | None = None
    engines: list[Json] = field(default_factory=list)
    older_engine: str | None = None
    """An engine from an earlier run that this one has left in place."""
    findings: list[str] = field(default_factory=list)
    """Why the verdict is not `passed`, and what qualifies it."""
    diverges_at: str | None = None
    divergence: Json = None
    """The first node that diverges, and the `folder` that reproduces it."""
    max_error: float | None = None
    accuracy: list[Json] = field(default_factory=list)
    """One entry for each graph or engine that was compared with the reference."""
    decisions: Json = None
    """What was chosen automatically, as a lock file pins it."""
    precision: Json = None
    build: Json = None
    benchmark: Json = None
    baseline: Json = None

    def fail(self, reasons: Iterable[str]) -> None:
        """If there are any."""
        if found := list(reasons):
            self.verdict, self.findings = "failed", found + self.findings


@dataclass
class Result:
    name: str
    verdict: Verdict = "error"
    exit_code: int = 4
    error: str | None = None
    out: Path | None = None
    """None for a run that published nothing by design."""
    stages: list[StageRun] = field(default_factory=list)
    variants: list[Variant] = field(default_factory=list)
    older_engines: list[str] = field(default_factory=list)
    """Every engine in the output folder that this run did not publish."""
    evidence: Json = None
    export: Json = None
    cleanup: Json = None
    environment: Json = None
    recipe: Json = None
    """As typed."""
    settings: dict[str, str] = field(default_factory=dict)
    """The recipe's values by dotted key, the same however they were typed."""
    inputs: dict[str, str] = field(default_factory=dict)
    """The hash of each file that the results came from."""
    warnings: list[str] = field(default_factory=list)
    """Trouble with the remote cache or the cluster, which cost time and changed no result."""
    pushed: Json = None
    """How many `results` and `bytes` went to the remote cache."""
    archive: str | None = None
    """The file that `--archive` wrote."""
    finished: str | None = None
    seconds: float = 0.0
    command: Literal["apply", "bench"] = "apply"

    def to_json(self) -> dict[str, Any]:
        # Shallow, since a copy of all rows of all comparisons would be most of a cached run's work.
        lists = {name: [dict(vars(entry)) for entry in getattr(self, name)] for name in ("stages", "variants")}
        return {"format": FORMAT} | {name: value for name, value in vars(self).items() if name != "out"} | lists
