"""Names the dimensions that vary in a plan that came without a manifest."""

from collections.abc import Mapping, Sequence

from trtflow.engine.plan import Extent, TensorInfo
from trtflow.signature import Profile, Signature, Tensor

_Ranges = tuple[tuple[int, ...], ...]
"""(min, opt, max) in each profile."""


def name_dimensions(
    inputs: Mapping[str, TensorInfo], profiles: Sequence[Mapping[str, tuple[Extent, ...]]]
) -> tuple[Signature, list[Profile]]:
    """The first leading axis that varies is `batch`. Inputs share a name where an axis has the same ranges."""
    names: dict[tuple[int, _Ranges], str] = {}

    def entry(tensor: str, index: int) -> int | str:
        ranges = tuple(tuple(corner[index] for corner in profile[tensor]) for profile in profiles)
        if len({size for bounds in ranges for size in bounds}) == 1:
            return ranges[0][0]
        is_value = inputs[tensor].on_host
        is_batch = index == 0 and not is_value and "batch" not in names.values()
        return names.setdefault(
            (-1 - index if is_value else index, ranges), "batch" if is_batch else f"{tensor}_{index}"
        )

    tensors = []
    for name, info in inputs.items():
        entries = tuple(entry(name, index) for index in range(len(profiles[0][name][0])))
        shape, values = (info.shape, entries) if info.on_host else (entries, None)
        tensors.append(Tensor(name, shape, info.dtype.name, values=values))
    named = [{name: ranges[index] for (_, ranges), name in names.items()} for index in range(len(profiles))]
    return Signature(tuple(tensors)), list(named)
