"""Checks the graph, and simplifies it into one that TensorRT takes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trtflow.signature import Signature
from trtflow.stages.contract import GRAPH_LIBRARIES, Job, Outcome, Stage, Task

if TYPE_CHECKING:
    from trtflow.recipe.loading import Recipe
    from trtflow.store.records import Record


def task(recipe: Recipe, export: Record, *, within_profiles: bool = False) -> Task:
    """Few graphs need the profiles, and say so with the fact `needs_profiles`. The rest stay cached as those change."""
    cleanup = recipe.settings.cleanup
    # An ONNX file has no exporter to honour export.opset.
    is_unmet = "opset" in recipe.settings.export.model_fields_set and export.facts["framework"].startswith("ONNX")
    settings = {
        "cleanup": cleanup.model_dump()
        | {"opset": cleanup.opset or (recipe.settings.export.opset if is_unmet else None)},
        "data": recipe.settings.data and recipe.settings.data.for_the_graph(),
        "signature": export.facts["signature"],
        "build": {"profiles": recipe.profiles if within_profiles else []},
    }
    subject = "within the profiles" if within_profiles else None
    return Task(STAGE, settings, {"graph": export.artifacts["graph"]}, None, subject, bool(cleanup.edit))


def run(job: Job) -> Outcome:
    from trtflow.graph import branches, files, interface
    from trtflow.graph.cleaning import Cleaner
    from trtflow.precision.achieved import precisions_in

    options, profiles = job.settings["cleanup"], job.settings["build"]["profiles"]
    exported, source = Signature.from_json(job.settings["signature"]), job.inputs["graph"][0]
    model = files.load(source)
    nodes_before, artifacts, inputs = sum(1 for _ in model.graph.all_nodes()), {}, list(exported.inputs)
    cleaner = Cleaner(model, job.progress)
    cleaner.reshape(**options["cut"] or {}, hook=options["edit"])
    is_reshaped = False
    if options["cut"] or options["edit"]:
        inputs = interface.describe_inputs(model, exported, "cleanup.edit" if options["edit"] else "cleanup.cut.inputs")
        is_reshaped = not interface.is_same(interface.describe_outputs(model, inputs), exported)
        artifacts["uncleaned"] = files.save(model, job.scratch, job.keep, shared=source.parent)
    is_fed, pixels = tuple(inputs) == exported.inputs, None
    if data := job.settings["data"]:
        from trtflow.accuracy.pixels import folding_for, refusal

        if not is_fed:
            raise refusal("needs the model's own inputs, which the cut or edit changes; keep those as they are")
        folding = folding_for(data, exported)
        cleaner.take_pixels(folding)
        inputs[inputs.index(folding.floats)] = folding.pixels
        pixels = {"input": folding.floats.name, "data": data, "signature": Signature(exported.inputs).to_json()}
    cleaner.clean(options["opset"], profiles, options["fuse"], options["rewrite"])
    if profiles:
        branches.refuse_ifs_of_two_ranks(model)
    facts = {
        "nodes_before": nodes_before,
        "nodes_after": sum(1 for _ in model.graph.all_nodes()),
        "passes": cleaner.record,
        "opset": model.opset_imports[""],
        "signature": interface.describe_outputs(model, inputs).to_json(),
        "precisions": precisions_in(model),
        "is_reshaped": is_reshaped,
        "is_fed": is_fed,
        "pixels": pixels,
        "needs_profiles": bool(branches.ifs_of_two_ranks(model)),
    }
    return Outcome(facts, artifacts | {"graph": files.save(model, job.scratch, job.keep, shared=source.parent)})


STAGE = Stage("cleanup", run, "graph", (*GRAPH_LIBRARIES, "onnx_graphsurgeon"))
