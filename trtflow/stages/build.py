"""The TensorRT engine."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtflow.engine import backends, gpus, targets, triton
from trtflow.errors import MachineError, RecipeError, UnusableGpuError
from trtflow.precision.kinds import KINDS
from trtflow.signature import Json, Profile, Signature
from trtflow.stages.contract import Job, Outcome, Stage, Task

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtflow.engine.runtime import Engine
    from trtflow.recipe.loading import Recipe
    from trtflow.store.records import Record


def _backend(recipe: Recipe, machine: Json) -> str:
    return backends.choose(recipe.settings.build.backend, machine["backends"], has_gpu=bool(machine["gpu"]))


def coverage_of(recipe: Recipe, variant: str, machine: Json) -> targets.Coverage:
    backend, oldest = _backend(recipe, machine), KINDS[variant].compute_capability
    return targets.plan_builds(
        recipe.settings.build.targets, backend, machine["gpu"], version=machine["backends"][backend], oldest=oldest
    )


def _targets_for_the_builder(recipe: Recipe, variant: str, machine: Json) -> Json:
    """Without their names, so that another GPU of the same kind rebuilds nothing."""
    coverage = coverage_of(recipe, variant, machine)
    if not (here := coverage.here):
        has = f"the {machine['gpu']['name']}" if machine["gpu"] else "no GPU"
        head = f"this machine, with {backends.TITLES[_backend(recipe, machine)]} and {has}, can build for none of them:"
        message = "\n  ".join([head, *targets.describe_elsewhere(coverage.elsewhere)])
        raise MachineError(recipe.explain("build.targets", message))
    told = {"compatibility": here.compatibility, "compute_capabilities": list(here.compute_capabilities)}
    return told if any(told.values()) else None


def builder_settings(recipe: Recipe, variant: str, machine: Json) -> Json:
    build, gpu, backend = recipe.settings.build, machine["gpu"], _backend(recipe, machine)
    oldest = KINDS[variant].compute_capability
    if gpu and not build.targets and gpus.numbers(gpu["compute_capability"]) < oldest:
        has = f"the {gpu['name']} has {gpu['compute_capability']}"
        message = f"{variant} needs a GPU of compute capability {oldest[0]}.{oldest[1]} or above, and {has}"
        raise MachineError(recipe.explain("build.precision", message))
    options = build.model_dump(exclude=set(build.FOR_THE_GRAPH))
    options["targets"] = _targets_for_the_builder(recipe, variant, machine) if build.targets else None
    options |= {"backend": backend, "profiles": recipe.profiles, "precision": variant}
    return {"build": options} | builders_machine(machine, backend)


def builders_machine(machine: Json, backend: str) -> dict[str, Json]:
    """As much of it as an engine depends on."""
    gpu = machine["gpu"]
    return {
        "tensorrt": machine["backends"][backend],
        "platform": machine["platform"],
        "gpu": gpu and {key: gpu[key] for key in ("name", "compute_capability", "memory")},
    }


def task(recipe: Recipe, variant: str, precision: Record, machine: Json) -> Task:
    if recipe.settings.publish.triton and (
        reasons := list(triton.why_unservable(Signature.from_json(precision.facts["signature"])))
    ):
        raise RecipeError("\n".join(recipe.explain("publish.triton", reason) for reason in reasons))
    settings = builder_settings(recipe, variant, machine) | {
        key: precision.facts[key] for key in ("signature", "exact_products")
    }
    inputs = {"graph": precision.artifacts["graph"]}
    return Task(STAGE, settings, inputs, variant, reads_users_files=bool(recipe.settings.build.plugins))


def _depend_on_plugins(libraries: list[str]) -> None:
    from trtflow.usercode.sightings import depend_on

    for library in libraries:
        depend_on(library)


def _build_plan(job: Job, graph: Path, signature: Signature, profiles: Sequence[Profile]) -> tuple[Path, Json]:
    from trtflow.engine.building import BuildRequest, build_engine
    from trtflow.store.files import digest_of_json

    build, gpu, plan = job.settings["build"], job.settings["gpu"], job.scratch / "model.plan"
    _depend_on_plugins(build["plugins"])
    in_tf32: list[str] = []
    # TensorRT-RTX multiplies in TF32 even with the builder's flag off. NVIDIA_TF32_OVERRIDE=0 would stop it,
    # but the plan would then load only where that is set.
    splits_all = build["precision"] == "fp32" and build["backend"] == "rtx"
    if splits_all or (KINDS[build["precision"]].is_reduced and job.settings.get("exact_products", True)):
        from trtflow.graph import files
        from trtflow.precision.split_products import split_products

        model = files.load(graph)
        in_tf32, graph = split_products(model, only_marked=not splits_all), job.save_for_now(model)
    request = BuildRequest(
        onnx=graph,
        backend=build["backend"],
        signature=signature,
        profiles=profiles,
        options=build,
        timing_cache=job.memory / f"{digest_of_json([gpu, job.settings['tensorrt']])}.timings",
        compute_capability=gpu and gpu["compute_capability"],
    )
    return plan, build_engine(request, plan, job.progress) | {"bytes": plan.stat().st_size, "still_in_tf32": in_tf32}


def run(job: Job) -> Outcome:
    from trtflow.trtexec.command import trtexec_command

    build, signature = job.settings["build"], job.settings["signature"]
    plan, facts = _build_plan(job, job.inputs["graph"][0], Signature.from_json(signature), build["profiles"])
    facts |= {"signature": signature, "stripped": build["strip_weights"]}
    facts["trtexec"] = trtexec_command(build, Signature.from_json(signature), build["profiles"], facts["shape_tensors"])
    weights = {"weights": job.inputs["graph"]} if build["strip_weights"] else {}
    return Outcome(facts, {"plan": [job.keep(plan)]} | weights)


def _own_engine(build: Json) -> Json:
    """Options for an `Engine`. The only host code is the runtime that the recipe asked to have in the plan."""
    return {"backend": build["backend"], "plugins": build["plugins"], "allow_host_code": build["version_compatible"]}


@contextlib.contextmanager
def engine_for_now(job: Job, model: ir.Model, signature: Signature, profiles: Sequence[Profile]) -> Iterator[Engine]:
    """An engine that is built as the variant's is, run, and thrown away."""
    from trtflow.engine.runtime import Engine

    build, graph = job.settings["build"], job.save_for_now(model)
    plan, _ = _build_plan(job, graph, signature, profiles)
    weights = graph if build["strip_weights"] else None
    with Engine(plan, weights=weights, max_graphs=0, **_own_engine(build)) as engine:
        yield engine


def task_on_engine(
    stage: Stage,
    variant: str,
    build: Record,
    machine: Json,
    settings: Json,
    inputs: Json,
    calls_users_code: bool = False,
) -> Task:
    """For the stages that run the engine. Their results hold for its bytes, on this GPU and driver."""
    if reason := targets.why_not_runnable(build.facts, machine["gpu"]):
        raise UnusableGpuError(reason)
    settings = settings | {"engine": build.facts, "gpu": machine["gpu"]}
    return Task(
        stage, settings, build.artifacts | inputs, variant, None, calls_users_code or bool(build.facts["plugins"])
    )


def engine_of(built: Json, plan: Path, weights: list[Path], shapes: int, **options: Any) -> Engine:
    """`built` are the build's facts. Unless the recipe says otherwise, that many `shapes` get a CUDA graph."""
    from trtflow.engine.runtime import Engine

    _depend_on_plugins(built["plugins"])
    graphs = shapes * (2 if built["runtime"].get("split") else 1)
    options = {"max_graphs": graphs} | built["runtime"] | options | _own_engine(built)
    return Engine(plan, weights=weights[0] if built["stripped"] else None, **options)


def open_engine(job: Job, shapes: int, **options: Any) -> Engine:
    job.progress("loading the engine")
    return engine_of(job.settings["engine"], job.inputs["plan"][0], job.inputs.get("weights", []), shapes, **options)


STAGE = Stage("build", run, "engine", ("polygraphy",))
