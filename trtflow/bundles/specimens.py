"""A plan or a bundle, described as the benchmark's stages expect an engine to be."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from trtflow.bundles.opening import RUNTIME, Bundle, engine_options, open_bundle
from trtflow.engine import backends
from trtflow.engine.misfits import why_damaged
from trtflow.engine.plan_header import read_plan_header
from trtflow.errors import RecipeError, some_of
from trtflow.signature import Json, Profile
from trtflow.stages.build import open_engine
from trtflow.stages.contract import Job, Outcome, Stage, Task
from trtflow.store.manifests import GRAPH, MANIFEST, PLAN


@dataclass(frozen=True)
class Specimen:
    name: str
    variant: str
    plan: Path
    engine: Json
    """What the build stage would have said of it."""
    profiles: Sequence[Profile] = ()
    graph: list[str] = field(default_factory=list)
    targets: Sequence[str] = ()

    @property
    def files(self) -> dict[str, list[str]]:
        """A task's inputs. Absolute paths stand for themselves, so nothing is copied to the cache."""
        return {"plan": [str(self.plan)]} | ({"weights": self.graph} if self.engine["stripped"] else {})

    @property
    def build(self) -> Json:
        sized = {"backend": self.engine["backend"], "bytes": self.plan.stat().st_size}
        return sized | {"targets": list(self.targets), "still_in_tf32": []}

    @property
    def is_described(self) -> bool:
        """Without a manifest, only a GPU that loads the plan can tell its inputs."""
        return bool(self.profiles)

    @property
    def describing(self) -> Task:
        return Task(STAGE, {"engine": self.engine}, self.files)

    def described(self, facts: Json) -> "Specimen":
        return replace(self, engine=self.engine | {"signature": facts["signature"]}, profiles=facts["profiles"])


def _engine(backend: str, options: Json, *, stripped: bool) -> Json:
    trusted = {"plugins": options["plugins"], "version_compatible": options["allow_host_code"]}
    runtime = {key: options[key] for key in RUNTIME if key in options}
    return {"backend": backend, "stripped": stripped, "runtime": runtime} | trusted


def _of_bundle(bundle: Bundle, options: Json) -> Specimen:
    bundle.refuse_damage([PLAN, *bundle.graph])
    manifest = bundle.manifest
    engine = _engine(manifest["backend"], engine_options(bundle, options), stripped=manifest["stripped"])
    engine["signature"] = {side: manifest[side] for side in ("inputs", "outputs")}
    graph, targets = [str(bundle.folder / GRAPH)], manifest.get("targets", ())
    return Specimen(manifest["name"], manifest["variant"], bundle.plan, engine, bundle.profiles, graph, targets)


def _of_plan(plan: Path, machine: Json, options: Json) -> Specimen:
    if not plan.is_file():
        near = sorted(str(found.parent) for found in plan.parent.glob(f"*/{MANIFEST}"))
        way_out = f"did you mean {some_of(near)}?" if near else "give a plan, or a variant's folder"
        raise RecipeError(f"there is no plan at {plan}; {way_out}")
    if not (header := read_plan_header(plan)):
        raise RecipeError(f"{plan} is no TensorRT plan; `trtflow inspect` says what it is, and `apply` builds one")
    if damage := why_damaged(plan, header):
        raise RecipeError(damage)
    backend = backends.choose(header.backend, machine["backends"], has_gpu=True)
    return Specimen(plan.stem, "engine", plan, _engine(backend, options, stripped=False))


def open_specimen(path: Path, machine: Json, options: Json) -> Specimen:
    """`options` are the `Engine`'s."""
    plan = path / PLAN if path.is_dir() else path
    if plan.name == PLAN and plan.with_name(MANIFEST).is_file():
        return _of_bundle(open_bundle(plan.parent, machine["gpu"] if path.is_dir() else None), options)
    return _of_plan(plan, machine, options)


def run(job: Job) -> Outcome:
    from trtflow.engine.naming import name_dimensions
    from trtflow.engine.profiling import plan_of

    with open_engine(job, 0) as engine:
        signature, profiles = name_dimensions(engine.inputs, plan_of(engine).profiles)
    return Outcome({"signature": signature.to_json(), "profiles": profiles})


STAGE = Stage("describe", run, "engine", ())
