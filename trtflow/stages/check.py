"""A graph against the reference, on the CPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from trtflow.errors import summary_of
from trtflow.signature import Json, Signature
from trtflow.stages.contract import GRAPH_LIBRARIES, Job, Outcome, Stage, Task

if TYPE_CHECKING:
    import onnx_ir as ir

    from trtflow.accuracy.comparing import Runner
    from trtflow.accuracy.generated import Arrays
    from trtflow.graph.session import Session
    from trtflow.store.records import Record

GOLDEN = {"generated": "golden", "data": "golden from the data", "none": ""}
"""The artifact for each `publish.golden`. Its name decides whether a push takes it."""


def calls_users_code(gates: Json) -> bool:
    return any(":" in (entry["metric"] or "") for entry in (*gates["outputs"].values(), gates["task"]) if entry)


def task(
    graph: Record, reference: Record, gates: Json, variant: str | None, subject: str | None = None, golden: str = "none"
) -> Task:
    """It also makes the `golden` samples, since it has the graph loaded."""
    settings = {"reference": reference.facts, "signature": graph.facts["signature"], "validate": gates}
    settings["publish"] = {"golden": golden}
    inputs = {"graph": graph.artifacts["graph"], "reference": reference.artifacts["cases"]}
    return Task(STAGE, settings, inputs, variant, subject, calls_users_code(gates))


def simulate(job: Job, model: ir.Model, path: Path | None = None) -> Session:
    """`path` holds the same graph, and is run as it is if there is nothing to round."""
    from trtflow.graph.session import Session
    from trtflow.precision.rounding import simulate_rounding

    return Session(job.save_for_now(model) if simulate_rounding(model) or not path else path)


def runner(session: Session, signature: Signature) -> Runner:
    from trtflow.accuracy.comparing import CannotRun, typed_for

    def outputs(inputs: Arrays, profiles: list[int]) -> Iterator[tuple[None, Arrays]]:
        try:
            yield None, session.run(typed_for(signature, inputs))
        except Exception as error:
            # ONNX Runtime puts a C++ file and signature between the node and the cause.
            raise CannotRun(
                re.sub(r"^.*while running |Status Message: /\S+ .*?\) (?=\w)", "", str(error))[:400].strip()
            ) from error

    return outputs


def compare(job: Job, run: Runner) -> Outcome:
    from trtflow.accuracy.comparing import compare_cases

    settings = job.settings
    return Outcome(
        compare_cases(settings["reference"], job.inputs["reference"], settings["validate"], run, job.progress)
    )


def _golden(job: Job, session: Session, signature: Signature) -> dict[str, list[Path]]:
    from trtflow.accuracy.golden import record_golden

    settings = job.settings
    if (kind := settings["publish"]["golden"]) == "none":
        return {}
    stored, run = job.inputs["reference"] if kind == "data" else [], runner(session, signature)
    files = record_golden(settings["reference"], stored, settings["validate"], signature, run, job.scratch, job.keep)
    return {GOLDEN[kind]: files}


def run(job: Job) -> Outcome:
    from trtflow.graph import files
    from trtflow.graph.session import lacks_an_operator

    job.progress("loading the graph")
    path = job.inputs["graph"][0]
    try:
        session = simulate(job, files.load(path), path)
    except Exception as error:
        if not lacks_an_operator(error):
            raise
        return Outcome({"skipped": f"ONNX Runtime cannot run this graph ({summary_of(error)})"})
    signature = Signature.from_json(job.settings["signature"])
    return Outcome(compare(job, runner(session, signature)).facts, _golden(job, session, signature))


STAGE = Stage("check", run, "graph", GRAPH_LIBRARIES)
