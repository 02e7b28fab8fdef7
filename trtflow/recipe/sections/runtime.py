"""The `runtime` section: options of `trtflow.Engine`, with which an engine is validated, timed and loaded."""

from collections.abc import Sequence
from typing import Annotated, Any

from trtflow.recipe import values as v
from trtflow.recipe.section import Section, key
from trtflow.signature import Profile, Signature


class Runtime(Section):
    streams: int = key(1, "How many calls, from threads or from `map`, run on the GPU at once.", ge=1, le=16)
    split: Annotated[list[v.Positive], v.Words] = key(
        [], "Batch sizes that run as two halves, so that one crosses the bus while the GPU works on the other."
    )
    max_graphs: v.Count = key(16, "How many shapes get a CUDA graph.")

    def for_the_engine(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


def why_not_split(size: int, signature: Signature, profiles: Sequence[Profile]) -> str | None:
    batch = signature.batch
    if not isinstance(batch, str):
        return "needs a batch size that varies; name that dimension `batch` under `inputs`"
    for tensor in (*signature.inputs, *signature.outputs):
        if signature.batch_axis(tensor) != 0 or batch in tensor.dimensions[1:] or "?" in tensor.shape:
            return f"needs `{batch}` as the first axis of every tensor, and known sizes, which `{tensor.name}` lacks"
    if size % 2:
        return f"{size} has no halves; take even sizes"
    # Only there does validation show that a sample's result does not depend on the other half.
    if not any(size in profile[batch] for profile in profiles):
        return f"{size} is not validated; make it the min, opt or max of a profile"
    if not any(profile[batch][0] <= size // 2 <= profile[batch][2] for profile in profiles):
        return f"no profile takes half of {size}; add `- {batch}: {size // 2}` to build.profiles"
    return None
