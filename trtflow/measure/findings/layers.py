"""Layers that take more than their share."""

from trtflow.errors import some_of
from trtflow.measure.findings.finding import Finding, at
from trtflow.measure.layer_facts import origin_of
from trtflow.signature import Json
from trtflow.units import format_ms

_LARGE_SHARE = 0.2
_FEWEST_LAYERS = 10
"""Among fewer, some layer has a large share as a matter of course."""


def _layers(benchmark: Json) -> tuple[list[Json], float]:
    layers = benchmark["probes"].get("layers", {}).get("layers", [])
    return layers, sum(layer["ms"] for layer in layers) or float("inf")


def one_slow_layer(benchmark: Json) -> Finding | None:
    layers, total = _layers(benchmark)
    if len(layers) < _FEWEST_LAYERS or (slowest := layers[0])["ms"] < _LARGE_SHARE * total:
        return None
    return Finding(
        f"One of {len(layers):,} layers takes {slowest['ms'] / total:.0%} of the time: `{origin_of(slowest)}`.",
        f"It takes {format_ms(slowest['ms'])} of {format_ms(total)} {at(benchmark['probes']['layers'])}, "
        f"in {slowest['precision'] or 'an unknown precision'}.",
        "Run `trtflow tune`, which tries other ways to compute it."
        + " If it was kept in FP32, try naming it in `build.never_keep`." * (slowest["precision"] == "float32"),
    )


def products_without_tensor_cores(benchmark: Json) -> Finding | None:
    layers, total = _layers(benchmark)
    plain = [layer for layer in layers if layer["tensor_cores"] is False and layer["multiplies"]]
    if (share := sum(layer["ms"] for layer in plain) / total) < _LARGE_SHARE:
        return None
    return Finding(
        f"{share:.0%} of the time goes to convolutions and products that use no Tensor Cores.",
        f"Their kernels' names show it, in {some_of([f'`{origin_of(layer)}`' for layer in plain], 3)}.",
        "Try `build.precision` tf32 or fp16, and widths that 8 divides. Depthwise convolutions seldom use them.",
    )


RULES = (one_slow_layer, products_without_tensor_cores)
