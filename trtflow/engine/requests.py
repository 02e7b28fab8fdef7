"""One call's arrays, checked, and what a context must be set up for to run them."""

from typing import Any, NamedTuple

from trtflow.engine import cuda
from trtflow.engine.device_arrays import DeviceArray, taken_in
from trtflow.engine.plan import Arrays, Extent, Plan
from trtflow.errors import InputError, did_you_mean


class Binding(NamedTuple):
    """All that a CUDA graph is tied to."""

    extents: tuple[Extent, ...]
    profile: int | None
    in_place: tuple[tuple[str, int], ...]
    """The addresses of the caller's device arrays."""


class Request(NamedTuple):
    arrays: Arrays
    binding: Binding
    out: dict[str, DeviceArray]


def _check_out(plan: Plan, name: str, array: Any) -> None:
    if not (info := plan.outputs.get(name)):
        raise InputError(f"out: the engine has no output `{name}`{did_you_mean(name, plan.outputs)}")
    if info.on_host or not isinstance(array, DeviceArray):
        raise InputError(f"out: `{name}` must be on the GPU, and no shape tensor; leave it out for a NumPy array")
    if array.dtype != info.dtype or array.address % cuda.ALIGNMENT:
        raise InputError(f"out: `{name}` must be {info.dtype}, at an address that {cuda.ALIGNMENT} divides")


def request_for(plan: Plan, inputs: Arrays, profile: int | None, out: Arrays, device: int, stream: int) -> Request:
    arrays = {name: taken_in(name, array, device, stream) for name, array in inputs.items()}
    room = {name: taken_in(name, array, device, stream) for name, array in out.items()}
    for name, array in room.items():
        _check_out(plan, name, array)
        for other, given in (*arrays.items(), *room.items()):
            if given is not array and isinstance(given, DeviceArray) and given.overlaps(array):
                raise InputError(f"out: `{name}` shares memory with `{other}`; give it an array of its own")
    # A view that starts at an address which TensorRT cannot take is copied, on the GPU.
    in_place = [
        (name, array.address)
        for name, array in (arrays | room).items()
        if isinstance(array, DeviceArray) and array.address and not array.address % cuda.ALIGNMENT
    ]
    return Request(arrays, Binding(plan.extents(arrays), profile, tuple(sorted(in_place))), room)
