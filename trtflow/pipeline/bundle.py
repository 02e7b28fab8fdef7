"""What a variant's folder holds, and what its manifest says."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.engine.backends import MODULES
from trtflow.pipeline.merging import PER_GPU
from trtflow.pipeline.publishing import OutputFolder, encode
from trtflow.pipeline.result import Result, Variant
from trtflow.pipeline.targeting import has_run
from trtflow.pipeline.triton_repository import publish_model
from trtflow.pipeline.variant import Candidate
from trtflow.recipe.sections.build import Build
from trtflow.signature import Json
from trtflow.stages import locate
from trtflow.store.blobs import digest_in_name
from trtflow.store.manifests import FORMAT, GRAPH, MANIFEST, PLAN, golden_names

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe

_SAID_ELSEWHERE = ("backend", "profiles", "targets", "plugins")


def files_of(candidate: Candidate) -> dict[str, str]:
    assert candidate.precision and candidate.build
    graph, *sidecars = candidate.precision.artifacts["graph"]
    files = {PLAN: candidate.build.artifacts["plan"][0], GRAPH: graph} | {name: name for name in sidecars}
    return files | dict(zip(golden_names(len(candidate.golden)), candidate.golden, strict=True))


def _manifest(candidate: Candidate, verdict: str, engines: list[Json], recipe: Recipe, result: Result) -> Json:
    """Its own engine is the first of `engines`."""
    assert candidate.build and candidate.precision
    golden = {
        "inputs": recipe.settings.publish.golden,
        "limits": candidate.gates.for_golden(candidate.variant.accuracy),
    }
    variant, built, files = candidate.variant, candidate.build.facts, files_of(candidate)
    tensorrt = {MODULES[built["backend"]]: candidate.machine["backends"][built["backend"]]}
    return {
        "format": FORMAT,
        "name": recipe.name,
        "variant": variant.name,
        "verdict": verdict,
        **built["signature"],
        "profiles": [
            {name: dict(zip(("min", "opt", "max"), bounds, strict=True)) for name, bounds in profile.items()}
            for profile in recipe.profiles
        ],
        "sha256": {name: digest_in_name(blob) for name, blob in files.items()},
        "backend": built["backend"],
        "versions": result.environment["versions"] | tensorrt,
        "targets": engines[0]["targets"],
        "engines": [{key: value for key, value in entry.items() if key not in PER_GPU} for entry in engines],
        **{key: built[key] for key in ("compatibility", "compute_capabilities", "platform", "version_compatible")},
        "build": recipe.settings.build.model_dump(exclude={*Build.FOR_THE_GRAPH, *_SAID_ELSEWHERE}),
        "runtime": built["runtime"],
        "exact_products": candidate.precision.facts["exact_products"],
        "built_on": candidate.machine["gpu"],
        "golden": golden if candidate.golden else None,
        "validated_on": candidate.machine["gpu"] if has_run(variant) else None,
        "evidence": result.evidence,
        "precision": {key: variant.precision[key] for key in ("nodes", "multiply_adds")},
        "max_error": variant.max_error,
        "stripped": built["stripped"],
        "trtexec": built["trtexec"],
        "plugins": [Path(library).name for library in built["plugins"]],
    }


def publish_variant(
    out: OutputFolder, variant: Variant, group: list[Candidate], recipe: Recipe, result: Result
) -> None:
    """The first GPU's bundle is the variant's folder, and each further GPU has a bundle of its own inside it."""
    first, folders = group[0], ["", *(f"{candidate.gpu}/" for candidate in group[1:])]
    assert first.build
    only = {"engine": None, "targets": first.build.facts["targets"], "verdict": variant.verdict}
    variant.engines = variant.engines or [only]
    for folder, entry in zip(folders, variant.engines, strict=False):
        entry["engine"] = f"{folder}{PLAN}"
    manifests = {MANIFEST: _manifest(first, variant.verdict, variant.engines, recipe, result)}
    for folder, candidate, entry in list(zip(folders, group, variant.engines, strict=False))[1:]:
        own = [entry | {"engine": PLAN}]
        manifests[f"{folder}{MANIFEST}"] = _manifest(candidate, entry["verdict"], own, recipe, result)
    files = {
        f"{folder}{name}": blob
        for folder, candidate in zip(folders, group, strict=True)
        for name, blob in files_of(candidate).items()
    }
    out.replace(variant.name, files, {name: encode(manifest) for name, manifest in manifests.items()})
    for entry in variant.engines[: len(group)]:
        entry["engine"] = f"{variant.name}/{entry['engine']}"
    variant.engine, variant.onnx = f"{variant.name}/{PLAN}", f"{variant.name}/{GRAPH}"
    publish_model(out, recipe, variant, first.build)


def publish_reproduction(out: OutputFolder, variant: Variant, blobs: list[str]) -> None:
    """Also removes the one that an earlier failure left."""
    folder = f"{variant.name}-divergence"
    if out.mirror(folder, dict(zip((*locate.FILES, *blobs[len(locate.FILES) :]), blobs, strict=False))):
        variant.divergence["folder"] = folder
