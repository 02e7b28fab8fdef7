"""What makes single calls slow, and what waiting for them costs."""

from trtflow.measure.findings.finding import Finding, at
from trtflow.signature import Json
from trtflow.units import format_ms, spell_seconds

_SLOWER, _SLOWER_MS = 1.5, 0.1
_CLOCKS_FELL = 0.9
_WARMTH_HELPS = 0.5
"""The share of the delay that keeping warm must take away."""
_CORES_SAVED = 0.3
_COMPILING_SECONDS = 0.5


def _is_much_slower(slow: float, usual: float) -> bool:
    return slow >= max(_SLOWER * usual, usual + _SLOWER_MS)


def no_cuda_graph(benchmark: Json) -> Finding | None:
    rows = benchmark["probes"].get("cpu", benchmark)["rows"]
    if not (row := next((row for row in rows if not row["cuda_graph"]), None)):
        return None
    launching = (
        f", and launching them takes the CPU {format_ms(row['enqueue_ms']['p50'])}" if "enqueue_ms" in row else ""
    )
    return Finding(
        "No CUDA graph can hold this engine, so each call launches its kernels one by one.",
        f"They take {format_ms(row['gpu_ms']['p50'])} {at(row)}{launching}.",
        "With `outputs`, cut the graph before loops and sizes that depend on the data.",
    )


def long_tail(benchmark: Json) -> Finding | None:
    slow = [row for row in benchmark["rows"] if _is_much_slower(row["latency_ms"]["p99"], row["latency_ms"]["p50"])]
    if not slow:
        return None
    row = max(slow, key=lambda row: row["latency_ms"]["p99"] / row["latency_ms"]["p50"])
    latency, gpu = row["latency_ms"], row["gpu_ms"]
    is_on_the_gpu = _is_much_slower(gpu["p99"], gpu["p50"])
    return Finding(
        f"Latency has a long tail {at(row)}, which comes from the {'GPU' if is_on_the_gpu else 'host'}.",
        f"p50 is {format_ms(latency['p50'])} and p99 {format_ms(latency['p99'])}; "
        f"the kernels' are {format_ms(gpu['p50'])} and {format_ms(gpu['p99'])}.",
        "Keep other work off this GPU." if is_on_the_gpu else 'Give the process cores of its own, and `wait="spin"`.',
    )


def slowest_pause(idle: Json) -> Json:
    return max(idle["points"], key=lambda point: point["latency_ms"]["p50"])


def describe_clocks(busy: Json, rested: Json) -> str:
    if not (busy["sm_mhz"] and rested["sm_mhz"]):
        return "The GPU's clocks are unknown."
    state = f" ({rested['p_state']})" if rested["p_state"] else ""
    if rested["sm_mhz"] < _CLOCKS_FELL * busy["sm_mhz"]:
        return f"The GPU's clock fell from {busy['sm_mhz']} to {rested['sm_mhz']} MHz{state}."
    return f"The GPU's clock stayed at {rested['sm_mhz']} MHz{state}."


def describe_kept_warm(idle: Json) -> str:
    warm = idle["kept_warm"]
    return f"{format_ms(warm['latency_ms']['p50'])} after {spell_seconds(warm['pause'])} of being kept warm"


def slow_after_a_pause(benchmark: Json) -> Finding | None:
    if not (idle := benchmark["probes"].get("idle")):
        return None
    worst, warm = slowest_pause(idle), idle["kept_warm"]
    usual, slow, kept = (point["latency_ms"]["p50"] for point in (idle["busy"], worst, warm))
    if not _is_much_slower(slow, usual):
        return None
    # Against the same pause, or the longest that is no longer: a longer one would flatter keeping warm.
    alike = [point for point in idle["points"] if point["pause"] <= warm["pause"]] or idle["points"][:1]
    unaided = alike[-1]["latency_ms"]["p50"]
    unaided = unaided if _is_much_slower(unaided, usual) else slow
    helps = unaided - kept >= _WARMTH_HELPS * (unaided - usual)
    return Finding(
        f"After {spell_seconds(worst['pause'])} of idling, a call takes {slow / usual:.1f} times as long.",
        f"It takes {format_ms(slow)} against {format_ms(usual)}, and {describe_kept_warm(idle)}. "
        + describe_clocks(idle["busy"], worst),
        f"Open it as `Engine(plan, keep_warm={warm['interval']:g})`, which costs power."
        if helps
        else "Keeping the GPU warm does not cure it, so look to the CPU's sleep states, or allow for it in the budget.",
    )


def spinning(benchmark: Json) -> Finding | None:
    if not (cpu := benchmark["probes"].get("cpu")):
        return None
    row = max(cpu["rows"], key=lambda row: row["waits"]["auto"]["cpu_cores"] - row["waits"]["block"]["cpu_cores"])
    auto, block = row["waits"]["auto"], row["waits"]["block"]
    if auto["cpu_cores"] - block["cpu_cores"] < _CORES_SAVED:
        return None
    return Finding(
        f"The process uses {auto['cpu_cores']:.0%} of a core {at(row)}, much of it spinning until the GPU is done.",
        f"A blocking wait uses {block['cpu_cores']:.0%}, and makes a call {format_ms(block['latency_ms']['p50'])} "
        f"against {format_ms(auto['latency_ms']['p50'])}.",
        'Open it as `Engine(plan, wait="block")` where cores are scarcer than time.',
    )


def compiles_at_startup(benchmark: Json) -> Finding | None:
    if not (startup := benchmark["probes"].get("startup")):
        return None
    cold, cached = (
        sum(run["seconds"][step] for step in ("load", "first_call"))
        for run in (startup, startup["with_cached_kernels"])
    )
    if cold - cached < _COMPILING_SECONDS:
        return None
    return Finding(
        f"A first start spends {cold - cached:.1f} s compiling kernels.",
        f"Loading and the first call take {cold:.1f} s, and {cached:.1f} s once the kernels are cached.",
        "Keep `TRTFLOW_CACHE` on a volume that lasts, and call `engine.warm_up` before taking requests.",
    )


RULES = (no_cuda_graph, long_tail, slow_after_a_pause, spinning, compiles_at_startup)
