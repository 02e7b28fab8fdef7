"""Reasons to doubt the figures."""

from trtflow.measure.findings.finding import Finding, at
from trtflow.signature import Json
from trtflow.units import format_ms

_THROTTLED_SHARE = 0.1
_UNSTEADY_SHARE, _UNSTEADY_MS = 0.1, 0.01


def _all_conditions(benchmark: Json) -> list[Json]:
    return [found for facts in (benchmark, *benchmark["probes"].values()) if (found := facts.get("conditions"))]


def shared_gpu(benchmark: Json) -> Finding | None:
    seen, advice = _all_conditions(benchmark), "Choose an idle GPU with `--device`, or measure again later."
    if (busy := max((each["busy_processes"] or 0 for each in seen), default=0)) > 1:
        text = "The GPU was shared, so the engine may be faster than these figures."
        return Finding(text, f"{busy} processes ran kernels while it was timed.", advice)
    if not busy and (held := max((each["open_processes"] or 0 for each in seen), default=0)) > 1:
        evidence = f"{held} processes had it open, and NVML does not say which were busy."
        return Finding("The GPU may have been shared.", evidence, advice)
    return None


def throttled(benchmark: Json) -> Finding | None:
    shares = [
        (share, reason, each)
        for each in _all_conditions(benchmark)
        for reason, share in (each["throttled_by"] or {}).items()
    ]
    if not any(share >= _THROTTLED_SHARE for share, _, _ in shares):
        return None
    share, reason, seen = max(shares, key=lambda entry: entry[0])
    clocks = ""
    if seen["sm_mhz"] and seen["highest_sm_mhz"]:
        clocks = f"; its clock was as low as {seen['sm_mhz'][0]} of {seen['highest_sm_mhz']} MHz"
    return Finding(
        f"The GPU was held back by {reason}.",
        f"NVML said so in {share:.0%} of {seen['readings']} readings{clocks}.",
        "Expect the same under a sustained load, and compare only with runs under the same conditions.",
    )


def unsteady(benchmark: Json) -> Finding | None:
    row = max(benchmark["rows"], key=lambda row: row["gpu_ms"]["noise"] / (row["gpu_ms"]["p50"] or 1))
    noise, median = row["gpu_ms"]["noise"], row["gpu_ms"]["p50"]
    if noise < max(_UNSTEADY_SHARE * median, _UNSTEADY_MS):
        return None
    return Finding(
        f"GPU time drifted while it was measured {at(row)}.",
        f"The medians of five parts of the run lie {format_ms(noise)} apart, around {format_ms(median)}.",
        "Raise `benchmark.duration`.",
    )


RULES = (shared_gpu, throttled, unsteady)
