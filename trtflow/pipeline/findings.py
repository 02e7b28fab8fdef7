"""The sentences that say why a gate failed."""

from collections.abc import Iterator, Mapping

from trtflow.measure.scaling import PERCENTILES
from trtflow.signature import Json, Sizes, describe_sizes
from trtflow.units import format_bytes

SEARCHED = (
    "A search chose nodes to keep on the samples that it was then judged on, so others may come out a little worse."
)
_SUBJECTS = {
    "export": "the exported graph",
    "cleanup": "the cleaned-up graph",
    "precision": "the graph in its final precision",
    "build": "the engine",
}


def worst_first(comparison: Json) -> list[Json]:
    """The rows that failed. Of equally bad ones, the smallest batch is the cheapest to look into."""
    failing = [row for row in comparison["rows"] if not row["passed"]]
    return sorted(failing, key=lambda row: (-round(row.get("error", 1e31), 12), sorted(row["sizes"].values())))


def _describe_row(row: Json) -> str:
    where = describe_sizes(row["sizes"])
    if row["profile"] is not None:
        where += f", profile {row['profile']}"
    if "sample" in row:
        where += f", sample {row['sample']}" + (
            f" (number {row['data_sample']} in the data)" if "data_sample" in row else ""
        )
    what = f"`{row['output']}`" if row["output"] else "it"
    if "channels" in row:
        what += f", in channels {row['channels']},"
    fault = row.get("fault") or f"is off by {row['error']:.3g} ({row['metric']}), above max_error {row['limit']:g}"
    return f"at {where}: {what} {fault}"


def _baked_in(rows: list[Json], traced_at: Sizes) -> list[str]:
    """Dimensions whose size can explain the failures: none of them happens at the traced size."""
    failing = [row for row in rows if not row["passed"]]
    cannot_be_rounding = any("fault" in row for row in failing) or any(
        all(row["sizes"] != other["sizes"] for other in failing) for row in rows
    )
    return [
        name
        for name, traced in traced_at.items()
        if cannot_be_rounding and all(row["sizes"].get(name, traced) != traced for row in failing)
    ]


def _faults_of_the_exporter(rows: list[Json], exported: Json) -> Iterator[str]:
    traced_at = exported.get("traced_at", {})
    if suspects := _baked_in(rows, traced_at):
        yield (
            f"The model was traced at {describe_sizes(traced_at)}, and the size of `{'` or `'.join(suspects)}` seems "
            "baked in. Look for int(x.shape[i]), len(x), a Python branch or loop on a size, or adaptive pooling to "
            "more than one element. Or give that size a fixed value in `inputs`."
        )
    elif exported.get("has_boolean_attention_mask"):
        yield (
            "If a mask hides every key from a position, as left padding does, PyTorch's attention gives zeros there "
            "and its exporter an average. Pad on the right, or give attention a float mask: for a hub model, add "
            "`args: {attn_implementation: eager}` under `model`."
        )
    elif exported.get("exporter") == "dynamo":
        yield "PyTorch's other exporter may get it right: add `export: {exporter: torchscript}` to the recipe."
    if reason := exported.get("exporters_that_failed", {}).get("dynamo"):
        yield f"The TorchScript exporter made this graph, since the dynamo one, which bakes in less, failed: {reason}"


def explain_divergence(comparison: Json, exported: Json) -> str:
    stage, rows = comparison["stage"], comparison["rows"]
    failing, task = worst_first(comparison), comparison["task"]
    lines = [f"{stage} is the first stage that diverges: {_SUBJECTS[stage]} differs from the reference"]
    lines += [f"  {_describe_row(row)}" for row in failing[:3]]
    if len(failing) > 3:
        lines.append(f"  and in {len(failing) - 3} more of {len(rows)} comparisons")
    if task and not task["passed"]:
        scores = f"from {task['reference']:.4g} to {task['found']:.4g} on {task['samples']} samples"
        lines.append(f"  {task['metric']} falls {scores}, by more than max_drop {task['max_drop']:g}")
    if stage == "export" and failing:
        lines += _faults_of_the_exporter(rows, exported)
    elif stage == "precision":
        lines.append("Choose a higher precision, or raise validate.max_error if an error of this size does no harm.")
    return "\n".join(lines)


def held_exactly(failure: Json) -> list[str]:
    """Why a search for nodes to keep may take back most of the graph."""
    if not (failure and failure["stage"] in ("precision", "build")):
        return []
    outputs = dict.fromkeys(row["output"] for row in worst_first(failure) if row.get("metric") == "exact")
    return [
        f"`{name}` holds integers, which must match exactly, even in near ties. If they are classes or ranks, "
        "give it the metric `argmax` or `top_k` under validate.outputs."
        for name in outputs
    ]


def _describe_values(values: Json) -> str:
    finite = "no finite values" if values["min"] is None else f"{values['min']:.4g} to {values['max']:.4g}"
    return finite + (f", and {values['not_finite']} NaN or infinite" if values["not_finite"] else "")


def explain_location(found: Json, stage: str) -> str:
    if found["node"] is None and stage == "build":
        return "No node diverges when the graph is built again, so this plan is at fault. Try --force build."
    if found["node"] is None:
        return "No tensor diverges as a whole; the error lies in a small part of an output."
    module = f" (in {found['module']})" if found["module"] else ""
    error = "" if found["error"] is None else f" is off by {found['error']:.3g}. It"
    return (
        f"The first node that diverges is {found['operator']} `{found['node']}`{module}.\n"
        f"  `{found['tensor']}`{error} holds {_describe_values(found['found'])}; "
        f"the reference has {_describe_values(found['reference'])}."
    )


def missed_size(built: Json, most: int | None) -> Iterator[str]:
    if most is not None and built["bytes"] > most:
        yield f"the engine has {format_bytes(built['bytes'])}, above the budget of {format_bytes(most)}"


def missed_budgets(benchmark: Json, budget: Mapping[str, float | None]) -> Iterator[str]:
    for percentile in PERCENTILES:
        for row in benchmark["rows"]:
            if (seconds := budget[percentile]) is not None and (found := row["latency_ms"][percentile]) > seconds * 1e3:
                yield (
                    f"at {describe_sizes(row['sizes'])}: {percentile} latency is {found:.3g} ms, "
                    f"above the budget of {seconds * 1e3:g} ms"
                )
    best = max(benchmark["rows"], key=lambda row: row["samples_per_second"])
    if (least := budget["throughput"]) is not None and best["samples_per_second"] < least:
        yield (
            f"at best, at {describe_sizes(best['sizes'])}, it takes {best['samples_per_second']:,.6g} samples/s, "
            f"below the budget of {least:,g}"
        )


def missed_memory(probed: Json, most: int | None) -> Iterator[str]:
    """`probed` is what the memory probe found, if it got that far."""
    if most is None:
        return
    if not probed or probed["total"] is None:
        why = "NVML does not tell it here" if probed else "the memory probe failed"
        yield f"the budget for GPU memory could not be checked: {why}"
    elif probed["total"] > most:
        yield f"a process takes {format_bytes(probed['total'])} of GPU memory, above the budget of {format_bytes(most)}"
