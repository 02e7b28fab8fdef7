"""`trtflow.verify`: whether a bundle is whole, loads on this machine, and gives its golden outputs."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trtflow.accuracy.golden_verdict import describe_failure
from trtflow.bundles import trying
from trtflow.bundles.opening import Bundle, engine_options, open_bundle
from trtflow.bundles.workshop import Workshop, workshop
from trtflow.engine.misfits import about_the_gpu, misfits
from trtflow.errors import MachineError
from trtflow.pipeline.result import FORMAT, Verdict
from trtflow.signature import Json

_REBUILDS = "`trtflow.Engine.load` would build one from model.onnx."
_EXIT_CODES = {"passed": 0, "failed": 1}


@dataclass
class Verification:
    engine: str
    gpu: Json
    verdict: Verdict = "unverified"
    findings: list[str] = field(default_factory=list)
    rows: list[Json] = field(default_factory=list)
    """The worst sample of each size, profile and output."""

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES.get(self.verdict, MachineError.exit_code)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | asdict(self) | {"exit_code": self.exit_code}


def _try(bundle: Bundle, shop: Workshop, options: Json) -> Verification:
    machine = shop.machine
    found = Verification(str(bundle.plan), machine["gpu"])
    known = misfits(bundle.header, bundle.manifest, machine["backends"], machine["gpu"])
    if not machine["gpu"]:
        found.findings = [
            f"The files are whole, but there is no usable GPU to run them on: {machine['no_gpu']}.",
            *known,
        ]
        return found
    try:
        found.rows = shop.run(trying.task(bundle, bundle.plan, options))["facts"]["rows"]
    except MachineError as refusal:
        found.findings = ["The engine does not load here.", *(known or [str(refusal)])]
        found.findings += [_REBUILDS] * bool(known and bundle.golden)
        return found
    if failure := describe_failure(found.rows):
        found.verdict, found.findings = "failed", [f"The engine loads, but {failure}. Do not serve it here.", *known]
    elif found.rows:
        found.verdict = "passed"
        if bundle.header and (others := list(about_the_gpu(bundle.header, bundle.manifest, machine["gpu"]))):
            found.findings = ["The engine gives its golden outputs, but is not meant for this GPU.", *others, _REBUILDS]
    else:
        found.findings = ["The engine loads, but the bundle has no golden samples to try it on; see publish.golden."]
    return found


def verify(
    bundle: str | os.PathLike[str],
    *,
    device: int = 0,
    plugins: Iterable[str | os.PathLike[str]] = (),
    allow_host_code: bool = False,
) -> Verification:
    """Does what `trtflow verify` does. A damaged bundle raises `RecipeError`."""
    with workshop(device) as shop:
        opened = open_bundle(Path(bundle), shop.machine["gpu"])
        opened.refuse_damage(opened.manifest["sha256"])
        options = {"plugins": list(map(os.path.abspath, plugins)), "allow_host_code": allow_host_code}
        return _try(opened, shop, engine_options(opened, options))
