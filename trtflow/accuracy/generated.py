"""Seeded inputs, for tracing and for recipes without `data`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtflow.signature import Signature, Sizes, Tensor

Arrays = dict[str, NDArray[Any]]
_PADDING_EVERY = 8


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[Any]:
    lengths = random.integers((shape[1] + 1) // 2, shape[1] + 1, (shape[0], 1))
    return np.arange(shape[1]) < lengths


def _is_mask(tensor: Tensor) -> bool:
    return "attention_mask" in tensor.name and len(tensor.shape) == 2 and tensor.range in (None, (0, 1))


def _values(tensor: Tensor, sizes: Sizes, random: np.random.Generator, has_mask: bool) -> NDArray[Any]:
    shape, kind = tensor.shape_at(sizes), np.dtype(tensor.dtype).kind
    if tensor.values:
        return np.reshape(tensor.values_at(sizes), shape)
    if _is_mask(tensor):
        return _padding_mask(shape, random)
    if kind in "iub":
        # 0 and 1 are valid as an index, a token and a flag alike.
        low, high = tensor.range or (0, 255 if tensor.dtype == "uint8" else 1)
        values = random.integers(int(np.ceil(low)), int(np.floor(high)), shape, endpoint=True)
        # A model that takes no mask often makes one from the id 0, which a large vocabulary would never draw.
        may_hold_padding = kind == "i" and low == 0 and high > _PADDING_EVERY and not has_mask
        return values * (random.integers(_PADDING_EVERY, size=shape) > 0) if may_hold_padding else values
    return random.uniform(*tensor.range, shape) if tensor.range else random.standard_normal(shape, np.float32)


def generate(signature: Signature, sizes: Sizes, seed: int = 0) -> Arrays:
    """Depends only on its arguments, so a shape gets the same values whatever else the recipe holds."""
    random = np.random.default_rng([seed, *(size for _, size in sorted(sizes.items()))])
    has_mask = any(map(_is_mask, signature.inputs))
    return {t.name: np.asarray(_values(t, sizes, random, has_mask), t.dtype) for t in signature.inputs}


def fit(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Real values at another size: each axis is cut short or repeated."""
    for axis, size in enumerate(shape):
        if array.shape[axis] != size:
            array = array.take(np.arange(size), axis, mode="wrap") if array.size else np.zeros(shape, array.dtype)
    return array


def refit(arrays: Arrays, signature: Signature, sizes: Sizes) -> Arrays:
    fitted = {}
    for tensor in signature.inputs:
        shape = tensor.shape_at(sizes)
        array = np.reshape(tensor.values_at(sizes), shape) if tensor.values else fit(arrays[tensor.name], shape)
        fitted[tensor.name] = np.asarray(array, tensor.dtype, order="C")
    return fitted
