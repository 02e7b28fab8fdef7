"""What each probe found, in a sentence or two, for the page, the Markdown summary and the terminal."""

from collections.abc import Iterator

from trtflow.measure.findings.batching import gains_from_streams, more_workspace
from trtflow.measure.findings.finding import at
from trtflow.measure.findings.latency import describe_clocks, describe_kept_warm, slowest_pause
from trtflow.measure.layer_facts import origin_of
from trtflow.measure.memory_parts import PARTS
from trtflow.report.view import figure
from trtflow.signature import Json
from trtflow.units import format_bytes, format_ms, spell_seconds

TENSOR_CORES = {True: "yes", False: "no", None: "unknown"}


def probed(benchmark: Json, name: str) -> Json:
    """Results of earlier versions have no probes."""
    return benchmark.get("probes", {}).get(name)


def p50(row: Json, key: str = "latency_ms") -> str:
    return format_ms(row[key]["p50"])


def known_bytes(count: int | None) -> str:
    return "unknown" if count is None else format_bytes(count)


def on_batches(benchmark: Json) -> Iterator[str]:
    if not (scaling := benchmark.get("scaling")):
        return
    first, last = scaling["points"][0], scaling["points"][-1]
    if first is not last:
        slower, knee = last["latency_ms"]["p50"] / first["latency_ms"]["p50"], scaling["saturates_at"]
        yield (
            f"Batch {last['batch']} takes {slower:.1f} times as long as batch {first['batch']}, and throughput "
            + (f"saturates at batch {knee}." if knee else "has not saturated there.")
        )
    bounds: dict[str, list[str]] = {}
    for point in (point for point in scaling["points"] if point["bound"]):
        bounds.setdefault(point["bound"], []).append(str(point["batch"]))
    if bounds:
        each = (f"by {name} at batch {', '.join(sizes)}" for name, sizes in bounds.items())
        yield f"It is bound {'; '.join(each)}."
    if scaling["budget_ms"]:
        best = scaling["best_within_budget"]
        yield (
            f"The best batch within the latency budget is {best}." if best else "No batch keeps to the latency budget."
        )
    if streams := probed(benchmark, "streams"):
        gains = (
            f"raise throughput by {gain:.0%} {at(best)}" if gain else f"gain nothing {at(best)}"
            for gain, best, _ in gains_from_streams(streams["rows"])
        )
        yield f"Several calls at once {', and '.join(gains)}."
    if workspace := probed(benchmark, "workspace"):
        yield _on_workspace(benchmark, workspace)


def _on_workspace(benchmark: Json, workspace: Json) -> str:
    if workspace["limit"] is None:
        return "More workspace cannot help: the builder had no limit."
    outcome = "is faster" if more_workspace(benchmark) else "is no faster" if workspace["unlimited"] else "is the same"
    return f"An engine built without the workspace limit of {format_bytes(workspace['limit'])} {outcome}."


def on_the_cpu(benchmark: Json) -> Iterator[str]:
    for row in (probed(benchmark, "cpu") or {}).get("rows", ()):
        spin, block = row["waits"]["spin"], row["waits"]["block"]
        busy = "unknown" if spin["gpu_busy"] is None else f"{spin['gpu_busy']:.0%}"
        power = "an unknown power" if spin["watts"] is None else f"{spin['watts']:.0f} W"
        yield (
            f"A call {at(row)} takes {p50(spin)} and {spin['cpu_cores']:.0%} of a core when it spins, and {p50(block)} "
            f"and {block['cpu_cores']:.0%} when it blocks. The whole GPU's utilization is {busy}, at {power}. "
            f"The kernels take {p50(row, 'gpu_ms')}, and enqueueing them without a CUDA graph "
            f"{p50(row, 'enqueue_ms')}."
        )


def shares_by(layers: list[Json], key: str) -> dict[Json, float]:
    """Of the layers' time, the largest first."""
    total, shares = sum(layer["ms"] for layer in layers) or 1, dict[Json, float]()
    for layer in layers:
        shares[layer[key]] = shares.get(layer[key], 0) + layer["ms"] / total
    return dict(sorted(shares.items(), key=lambda entry: -entry[1]))


def on_layers(benchmark: Json) -> Iterator[str]:
    if not (found := probed(benchmark, "layers")):
        return
    layers, cores = found["layers"], shares_by(found["layers"], "tensor_cores")
    total = format_ms(sum(layer["ms"] for layer in layers))
    yield f"Timed one by one {at(found)}, the layers take {total}, against {p50(found, 'gpu_ms')} in one run."
    yield f"The slowest of {len(layers):,} is `{origin_of(layers[0])}`, with {format_ms(layers[0]['ms'])}."
    words = {True: "used in", False: "not used in", None: "unknown for"}
    yield f"Tensor Cores are {', '.join(f'{words[use]} {share:.0%}' for use, share in cores.items())} of that time."


def on_idling(benchmark: Json) -> Iterator[str]:
    if idle := probed(benchmark, "idle"):
        longest, worst = idle["points"][-1], slowest_pause(idle)
        after = (
            f"{p50(point)} after {spell_seconds(point['pause'])}" for point in (worst, longest)[worst is longest :]
        )
        yield (
            f"A call {at(idle)} takes {p50(idle['busy'])} back to back, {' and '.join(after)} of idling, and "
            f"{describe_kept_warm(idle)}. {describe_clocks(idle['busy'], longest)}"
        )
    if startup := probed(benchmark, "startup"):
        steps = startup["seconds"]
        context, load, first = (figure(steps[step]) for step in ("context", "load", "first_call"))
        yield (
            f"A cold start takes {figure(startup['total'])} s, with {context} s for the CUDA context, {load} s for "
            f"loading and {first} s for the first call. With cached kernels it takes "
            f"{figure(startup['with_cached_kernels']['total'])} s."
        )


def on_memory(benchmark: Json) -> Iterator[str]:
    memory = probed(benchmark, "memory")
    if not (parts := memory["parts"] if memory else benchmark.get("footprint")):
        return
    listed = ", ".join(f"{title} {known_bytes(parts[part])}" for part, title in PARTS.items() if part in parts)
    if not memory:
        yield f"The engine's own GPU memory is {format_bytes(benchmark['engine_memory'])}: {listed}."
        return
    counted_as = f", by NVML's count for {memory['counted_for']}" if memory["counted_for"] else ""
    yield f"A fresh process's GPU memory is {known_bytes(memory['total'])}{counted_as}: {listed}."
    resident, peak, pinned = (known_bytes(memory["host"][key]) for key in ("resident", "peak", "pinned"))
    yield f"Its host memory is {resident}, of which {pinned} pinned; the peak is {peak}."


def all_on(benchmark: Json) -> list[str]:
    return [said for on in (on_batches, on_the_cpu, on_layers, on_idling, on_memory) for said in on(benchmark)]
