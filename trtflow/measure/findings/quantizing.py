"""Whether a quantized engine has gained any speed for its lost accuracy."""

from trtflow.measure.findings.finding import Finding, at
from trtflow.signature import Json
from trtflow.units import format_ms

_WORTH_IT = 0.05


def no_faster_than_fp16(benchmark: Json) -> Finding | None:
    if not (in_fp16 := benchmark.get("in_fp16")):
        return None
    pairs = list(zip(benchmark["rows"], in_fp16["rows"], strict=True))
    slow = [pair for pair in pairs if pair[0]["gpu_ms"]["p50"] > (1 - _WORTH_IT) * pair[1]["gpu_ms"]["p50"]]
    if not slow:
        return None
    row, other = max(slow, key=lambda pair: pair[0]["gpu_ms"]["p50"] / pair[1]["gpu_ms"]["p50"])
    where = "at any shape" if len(slow) == len(pairs) else f"at {len(slow)} of {len(pairs)} shapes"
    return Finding(
        f"Quantizing does not make this engine faster than fp16 {where}.",
        f"Its GPU time {at(row)} is {format_ms(row['gpu_ms']['p50'])}, against {format_ms(other['gpu_ms']['p50'])}.",
        "Set `build.precision` to fp16, unless the smaller engine is what you need.",
    )


RULES = (no_faster_than_fp16,)
