"""Which shapes the probes look at."""

import math
from collections.abc import Sequence

from trtflow.signature import Profile, Signature, Sizes, admits, distinct


def smallest_and_largest(shapes: Sequence[Sizes]) -> list[Sizes]:
    """One shape where there is only one."""
    ordered = sorted(shapes, key=lambda sizes: math.prod(sizes.values()))
    return distinct([ordered[0], ordered[-1]])


def batch_sweep(signature: Signature, profiles: Sequence[Profile], shapes: Sequence[Sizes]) -> list[Sizes]:
    """Every power of two that a profile takes, and the profiles' ends. Other dimensions are the smallest shape's."""
    base, batch = smallest_and_largest(shapes)[0], signature.batch
    if not isinstance(batch, str):
        return [base]
    ends = {size for profile in profiles for size in profile[batch]}
    wanted = ends | {sizes[batch] for sizes in shapes} | {2**power for power in range(max(ends).bit_length())}
    sweep = (base | {batch: size} for size in sorted(wanted - {0}))
    return [sizes for sizes in sweep if any(admits(profile, sizes) for profile in profiles)]
