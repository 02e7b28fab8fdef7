"""A variant's folder, narrowed to the engine for one GPU."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from trtflow.engine.plan_header import PlanHeader, read_plan_header
from trtflow.engine.targets import folder_for
from trtflow.errors import RecipeError
from trtflow.inspecting.bundles import check_files, checked_manifest, damaged_manifest
from trtflow.inspecting.places import file_within
from trtflow.signature import Json, Profile
from trtflow.store.manifests import GOLDEN, GRAPH, PLAN, golden_names

_KINDS = dict.fromkeys(("inputs", "outputs", "profiles", "engines", "plugins"), list) | {"build": dict, "backend": str}
RUNTIME = ("streams", "split", "max_graphs")
"""The options of `Engine` that a manifest may set. Others could make it run code."""
_OTHER_KEYS = {"name", "variant", "golden", "exact_products", "platform", "stripped", "version_compatible"}


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Json

    @property
    def plan(self) -> Path:
        return self.folder / PLAN

    @property
    def header(self) -> PlanHeader | None:
        return read_plan_header(self.plan)

    @property
    def graph(self) -> list[str]:
        """The ONNX file's name, and those of its weights."""
        return [GRAPH, *(name for name in self.manifest["sha256"] if name not in (PLAN, GRAPH, *self.golden))]

    @property
    def profiles(self) -> list[Profile]:
        listed = self.manifest["profiles"]
        return [{name: [r["min"], r["opt"], r["max"]] for name, r in each.items()} for each in listed]

    @property
    def golden(self) -> list[str]:
        return golden_names(sum(name.startswith(f"{GOLDEN}/") for name in self.manifest["sha256"]))

    def refuse_damage(self, names: Iterable[str]) -> None:
        if problems := check_files(self.folder, self.manifest, names)[1]:
            raise RecipeError("\n".join(problems))


def _opened(folder: Path) -> Bundle:
    bundle = Bundle(folder, manifest := checked_manifest(folder))
    is_whole = manifest.keys() >= _OTHER_KEYS and all(
        isinstance(manifest.get(key), kind) for key, kind in _KINDS.items()
    )
    if not (is_whole and manifest["sha256"].keys() >= {PLAN, GRAPH, *bundle.golden}):
        raise damaged_manifest(folder)
    if bundle.golden and not (isinstance(manifest["golden"], dict) and "limits" in manifest["golden"]):
        raise damaged_manifest(folder)
    return bundle


def open_bundle(folder: Path, gpu: Json) -> Bundle:
    bundle = _opened(folder)
    engines = [entry for entry in bundle.manifest["engines"] if "gpu" in entry]
    if not (inner := gpu and folder_for(engines, gpu)):
        return bundle
    if not file_within(folder, inner):
        raise damaged_manifest(folder)
    return _opened(folder / inner)


def engine_options(bundle: Bundle, given: Json) -> Json:
    """For `Engine`. Code that came with the bundle runs only where the caller has said so."""
    manifest = bundle.manifest
    if lacking := set(manifest["plugins"]) - {Path(library).name for library in given.get("plugins", ())}:
        raise RecipeError(
            f"this engine needs the plugin {', '.join(sorted(lacking))}; give its path as --plugin, or `plugins`"
        )
    if manifest["version_compatible"] and not manifest["platform"] and not given.get("allow_host_code"):
        raise RecipeError(
            "this engine is version-compatible, so it holds code that would run on the CPU. "
            "If you trust its source, give --allow-host-code, or `allow_host_code=True`"
        )
    weights = {"weights": str(bundle.folder.absolute() / GRAPH)} if manifest["stripped"] else {}
    runtime = {key: value for key, value in manifest.get("runtime", {}).items() if key in RUNTIME}
    return {"backend": manifest["backend"]} | runtime | weights | given
