"""Which part of the GPU memory is worth attention."""

from trtflow.measure.findings.finding import Finding
from trtflow.signature import Json
from trtflow.units import format_bytes

_MOSTLY = 0.5
_ACTIVATIONS_BYTES = 256 * 2**20
_UNEXPLAINED_SHARE, _UNEXPLAINED_BYTES = 0.1, 64 * 2**20


def _counted(benchmark: Json) -> Json:
    memory = benchmark["probes"].get("memory")
    return memory if memory and memory["parts"]["rest"] is not None else None


def mostly_context(benchmark: Json) -> Finding | None:
    if not (memory := _counted(benchmark)):
        return None
    fixed, total = memory["parts"]["context"] + memory["parts"]["libraries"], memory["total"]
    if fixed <= _MOSTLY * total:
        return None
    return Finding(
        f"Most of the {format_bytes(total)} of GPU memory is CUDA's and TensorRT's, not this model's.",
        f"The context and libraries take {format_bytes(fixed)}, which depends on the GPU and the versions.",
        "No recipe changes that. Serve several engines from one process, which pays it once.",
    )


def large_activations(benchmark: Json) -> Finding | None:
    footprint = benchmark.get("footprint")
    if not footprint or footprint["activations"] < max(_ACTIVATIONS_BYTES, footprint["weights"]):
        return None
    needs = footprint["activations_by_profile"]
    return Finding(
        f"Activations and workspace take {format_bytes(footprint['activations'])}, more than the weights.",
        f"Profile {needs.index(max(needs))} needs {format_bytes(max(needs))} on each stream, whatever shape is run. "
        f"The weights take {format_bytes(footprint['weights'])}.",
        "Lower that entry's `max` in `build.profiles`, or set `build.workspace`.",
    )


def unexplained_memory(benchmark: Json) -> Finding | None:
    if not (memory := _counted(benchmark)):
        return None
    rest, total = memory["parts"]["rest"], memory["total"]
    if abs(rest) < max(_UNEXPLAINED_SHARE * total, _UNEXPLAINED_BYTES):
        return None
    return Finding(
        f"The known parts of the GPU memory miss the total by {format_bytes(abs(rest))}.",
        f"They come to {format_bytes(total - rest)}; NVML counts {format_bytes(total)} for {memory['counted_for']}.",
        "Each shape has a context, kernels and a CUDA graph of its own: try fewer `benchmark.shapes`.",
    )


RULES = (large_activations, mostly_context, unexplained_memory)
