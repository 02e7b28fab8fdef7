"""A stage is a function from settings and input artifacts to artifacts and facts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trtflow.signature import Json

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtflow.recipe.loading import Recipe

NEEDS = {
    "export": (),
    "reference": ("export",),
    "cleanup": ("export",),
    "precision": ("cleanup",),
    "check": ("precision", "reference"),
    "build": ("precision",),
    "validate": ("build", "reference"),
    "benchmark": ("validate", "check"),
    "baseline": ("reference",),
}
"""Every stage, in the order of a run."""
SHARED_BY_VARIANTS = ("export", "reference", "cleanup")
ON_A_GPU = ("build", "validate", "benchmark", "baseline")

Lane = Literal["model", "graph", "engine"]
"""The kind of worker: one that holds the model, one for ONNX, or the one that uses TensorRT."""

MODEL_LIBRARIES = ("numpy", "onnx", "onnx_ir")
GRAPH_LIBRARIES = ("numpy", "onnx", "onnx_ir", "onnxscript", "onnxruntime")


@dataclass(frozen=True)
class Job:
    """What a stage is given. It runs in the recipe's folder."""

    settings: Json
    inputs: dict[str, list[Path]]
    scratch: Path
    keep: Callable[[Path], Path]
    """Turns a finished file in `scratch` into an artifact. All artifacts lie in one folder."""
    progress: Callable[[str], None]
    memory: Path
    """For what speeds a stage up without changing its result, such as kernel timings."""

    def save_for_now(self, model: ir.Model) -> Path:
        """A graph that is no artifact. It lasts until the next but one is saved, so that a search fills no disk."""
        import shutil

        from trtflow.graph import files

        earlier = sorted(self.scratch.glob("graph-*"), key=lambda folder: int(folder.name[6:]))
        folder = self.scratch / f"graph-{int(earlier[-1].name[6:]) + 1 if earlier else 0}"
        folder.mkdir()
        path = files.save(model, folder, keep=lambda file: file)[0]
        for old in earlier[:-1]:
            shutil.rmtree(old, ignore_errors=True)
        return path

    def save_beside(self, model: ir.Model, artifact: Path) -> Path:
        """A graph that shares its weights with that artifact, which saves copying them."""
        from trtflow.graph import files

        return files.save(model, self.scratch, self.keep, shared=artifact.parent)[0]


@dataclass(frozen=True)
class Outcome:
    facts: dict[str, Any]
    """With the key `skipped`, the reason why there was nothing to do."""
    artifacts: dict[str, list[Path]] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Job], Outcome]
    lane: Lane
    libraries: tuple[str, ...]
    """Distributions whose versions can change the result."""
    needs_a_fresh_worker: bool = False
    """One that has run nothing, and then runs nothing else."""


@dataclass(frozen=True)
class Task:
    stage: Stage
    settings: dict[str, Json]
    """All that decides the result, besides `inputs`; by recipe section where it comes from the recipe."""
    inputs: dict[str, list[str]] = field(default_factory=dict)
    variant: str | None = None
    subject: str | None = None
    """Tells apart several runs of a stage for one variant."""
    reads_users_files: bool = False
    """Whether to watch the run for the files and packages that it uses."""
    gpu: str | None = None
    """On a cluster, the type of GPU that it is run for."""

    def about(self, subject: str | None) -> Task:
        return replace(self, subject=subject)

    @property
    def blobs(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def needs_gpu(self) -> bool:
        return self.stage.name in ON_A_GPU

    @property
    def label(self) -> str:
        return label_of(self.stage.name, self.variant, self.gpu, self.subject)


def stages_up_to(last: str | None) -> set[str]:
    return set(NEEDS) if last is None else {last}.union(*map(stages_up_to, NEEDS[last]))


def label_of(stage: str, variant: str | None, gpu: str | None, subject: str | None) -> str:
    return " ".join(filter(None, (stage, variant, gpu and f"on {gpu}", subject and f"({subject})")))


def model_settings(recipe: Recipe) -> dict[str, Json]:
    """What it takes to open the model. Inputs and outputs are lists, since their order counts."""
    settings = recipe.settings
    return {
        "model": settings.model.model_dump(by_alias=True, exclude={"python"}),
        # Keys ignore the order of a mapping, but code that is handed one may not.
        "order of model.args": [repr(value) for _, value in sorted(settings.model.args.items())],
        "inputs": [{"name": name} | tensor.model_dump() for name, tensor in settings.inputs.items()],
        "outputs": [{"name": name} | tensor.model_dump() for name, tensor in settings.outputs.items()],
    }
