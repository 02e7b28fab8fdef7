"""An engine for this machine from a bundle's graph. It is cached once it has given the golden outputs."""

import logging
import shutil
from pathlib import Path

from trtflow.accuracy.golden_verdict import describe_failure
from trtflow.bundles import trying
from trtflow.bundles.opening import Bundle
from trtflow.bundles.workshop import Workshop
from trtflow.engine import backends
from trtflow.errors import EngineError
from trtflow.pipeline.keys import own_code
from trtflow.signature import Json
from trtflow.stages import build
from trtflow.stages.contract import Task
from trtflow.store.files import digest_of_file, digest_of_json
from trtflow.store.location import size_cap
from trtflow.store.locks import held
from trtflow.store.records import Record
from trtflow.store.upkeep import keep_within
from trtflow.units import now

_ONLY_FOR_THEIR_OWN_BACKEND = {"timing_cache": None, "tactic_sources": None}
_FOR_OTHER_MACHINES = {"targets": None, "platform": None, "version_compatible": False, "strip_weights": False}


def build_task(bundle: Bundle, machine: Json, plugins: list[str]) -> Task:
    """With the bundle's own TensorRT if that is installed, and otherwise with the one that is."""
    manifest, installed = bundle.manifest, machine["backends"]
    wanted = manifest["backend"] if manifest["backend"] in installed else "auto"
    backend = backends.choose(wanted, installed, has_gpu=bool(machine["gpu"]))
    options = manifest["build"] | _FOR_OTHER_MACHINES | ({} if wanted != "auto" else _ONLY_FOR_THEIR_OWN_BACKEND)
    settings = {
        "build": options
        | {"backend": backend, "profiles": bundle.profiles, "precision": manifest["variant"], "plugins": plugins},
        "signature": {side: manifest[side] for side in ("inputs", "outputs")},
        "exact_products": manifest["exact_products"],
    }
    blobs = [manifest["sha256"][name] + Path(name).suffix for name in bundle.graph]
    return Task(build.STAGE, settings | build.builders_machine(machine, backend), {"graph": blobs})


def build_again(bundle: Bundle, shop: Workshop, task: Task) -> Json:
    bundle.refuse_damage([*bundle.graph, *bundle.golden])
    for name in bundle.graph:
        shop.cache.keep(Path(shutil.copyfile(bundle.folder / name, shop.cache.scratch / f"graph{Path(name).suffix}")))
    return shop.run(task)


def _checked(bundle: Bundle, shop: Workshop, task: Task, options: Json, key: str) -> Record:
    logging.getLogger("trtflow").warning("%s does not suit this machine; building an engine that does", bundle.plan)
    reply = build_again(bundle, shop, task)
    plan = shop.cache.blobs.folder / reply["artifacts"]["plan"][0]
    if failure := describe_failure(shop.run(trying.task(bundle, plan, options))["facts"]["rows"]):
        raise EngineError(f"an engine was built from {bundle.folder}, but fails its golden samples: {failure}")
    origin = {"recipe": bundle.manifest["name"], "stage": f"load {bundle.manifest['variant']}", "history": key}
    return Record(reply["artifacts"], reply["facts"], [], shop.keep_log().name, now(), origin)


def engine_for_this_machine(bundle: Bundle, shop: Workshop, plugins: list[str]) -> tuple[Path, str]:
    """The plan, which stays while the workshop is open, and its backend. Servers that start together build once."""
    cache, task = shop.cache, build_task(bundle, shop.machine, plugins)
    backend, libraries = task.settings["build"]["backend"], [digest_of_file(Path(plugin)) for plugin in plugins]
    golden = [bundle.manifest["golden"], *(bundle.manifest["sha256"][name] for name in bundle.golden)]
    key = digest_of_json([own_code(), task.settings, task.inputs, shop.machine["gpu"], libraries, golden])
    with held(cache.root / "locks" / key):
        record = next(cache.records.candidates(key), None)
        cache.pin(record.blobs if record else ())
        if not (record and all(map(cache.blobs.is_intact, record.blobs))):
            record = _checked(bundle, shop, task, {"backend": backend, "plugins": plugins}, key)
            cache.records.add(key, record)
            keep_within(cache, size_cap())
    cache.records.mark_used(key, record)
    return cache.blobs.folder / record.artifacts["plan"][0], backend
