"""An engine against its bundle's golden samples."""

from pathlib import Path

from trtflow.bundles.opening import Bundle
from trtflow.signature import Json, Signature
from trtflow.stages.contract import Job, Outcome, Stage, Task


def task(bundle: Bundle, plan: Path, options: Json) -> Task:
    """`options` are the `Engine`'s."""
    manifest = bundle.manifest
    settings = {
        "plan": str(plan.absolute()),
        "options": options,
        "golden": [str(bundle.folder.absolute() / name) for name in bundle.golden],
        "limits": manifest["golden"]["limits"] if bundle.golden else {},
        "signature": {side: manifest[side] for side in ("inputs", "outputs")},
    }
    return Task(STAGE, settings)


def run(job: Job) -> Outcome:
    from trtflow.accuracy.golden import compare_golden
    from trtflow.engine.runtime import Engine
    from trtflow.stages.validate import runner

    settings = job.settings
    with Engine(settings["plan"], **settings["options"]) as engine:
        files, signature = list(map(Path, settings["golden"])), Signature.from_json(settings["signature"])
        return Outcome({"rows": compare_golden(files, settings["limits"], runner(engine, signature)) if files else []})


STAGE = Stage("verify", run, "engine", ())
