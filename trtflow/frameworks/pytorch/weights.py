"""Finds the model's weights in a checkpoint, and loads them strictly.

A lenient load leaves random weights behind, and validation would pass, since the reference shares them.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from trtflow.errors import RecipeError, did_you_mean, some_of

_WRAPPER = re.compile(r"(^|\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)(?=\.)")
_EMA = re.compile(r"(^|[._])(ema|swa)([._]|$)", re.IGNORECASE)
_DEEPEST = 8

Tensors = dict[str, Any]


def _tensors(found: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Nesting and key prefixes become one thing: a dotted path."""
    if isinstance(found, torch.Tensor) or path.endswith("._extra_state"):
        yield _WRAPPER.sub("", path).lstrip("."), found
    elif depth < _DEEPEST:
        found = found.state_dict() if isinstance(found, torch.nn.Module) else found
        items = (
            found.items() if isinstance(found, Mapping) else enumerate(found) if isinstance(found, list | tuple) else ()
        )
        for key, item in items:
            yield from _tensors(item, f"{path}.{key}", depth + 1)


def _prefixes(stored: Tensors, wanted: Tensors) -> Counter[str]:
    """How many of the model's keys lie under each prefix."""
    counts: Counter[str] = Counter()
    for path in stored:
        starts = [0, *(match.end() for match in re.finditer(r"\.", path))]
        counts.update(path[:start] for start in starts if path[start:] in wanted)
    return counts


def _under(stored: Tensors, prefix: str) -> Tensors:
    return {path.removeprefix(prefix): tensor for path, tensor in stored.items() if path.startswith(prefix)}


def _missing(state: Tensors, wanted: Tensors) -> list[str]:
    # Tied weights are often stored once.
    loaded = {id(wanted[key]) for key in state if isinstance(wanted.get(key), torch.Tensor)}
    return [
        key
        for key, tensor in wanted.items()
        if key not in state and id(tensor) not in loaded and "num_batches_tracked" not in key
    ]


def _choose(stored: Tensors, wanted: Tensors, choice: str | None) -> str:
    counts = _prefixes(stored, wanted)
    whole = [
        prefix
        for prefix, count in counts.items()
        if 2 * count >= len(wanted) and not _missing(_under(stored, prefix), wanted)
    ]
    names = [prefix.rstrip(".") or "." for prefix in whole]
    if choice is not None:
        start = "" if choice == "." else f"{choice}."
        chosen = [prefix for prefix in whole or counts if prefix.startswith(start)]
        chosen = [start] if start in chosen else chosen
        if not chosen:
            raise RecipeError(
                f"the checkpoint has no such weights{did_you_mean(choice, names)}", key="model.weights_key"
            )
        if len(chosen) == 1 or not whole:
            return max(chosen, key=counts.__getitem__)
        whole = chosen
    if not whole:
        return max(counts, key=counts.__getitem__, default="")
    first = _under(stored, whole[0])
    differ = any(
        isinstance(tensor, torch.Tensor) and not torch.equal(tensor, first[key])
        for prefix in whole[1:]
        for key, tensor in _under(stored, prefix).items()
        if key in wanted and key in first
    )
    averaged = sorted(
        {
            path.partition(".")[0]
            for path in stored
            if _EMA.search(path) and not path.startswith(tuple(filter(None, whole))) and path not in wanted
        }
    )
    if differ or (averaged and choice is None):
        others = f" ({some_of(averaged)} holds averaged weights in a form that does not load)" if not differ else ""
        raise RecipeError(
            f"the checkpoint holds more than one set of weights{others}. "
            f"Choose with `weights_key` under `model`: {' or '.join(names)}",
            key="model.weights",
        )
    return whole[0]


def _unexpected(checkpoint: Any, stored: Tensors, wanted: Tensors, prefix: str) -> list[str]:
    """Keys of the chosen state dict that the model lacks. What lies beside it, such as an optimizer, is no fault."""
    others = tuple(
        other
        for other, count in _prefixes(stored, wanted).items()
        if 2 * count > len(wanted) and len(other) > len(prefix)
    )
    beside = (
        tuple(f"{key}." for key, item in checkpoint.items() if not isinstance(item, torch.Tensor))
        if not prefix and isinstance(checkpoint, Mapping)
        else ()
    )
    return [
        key
        for key in _under(stored, prefix)
        if key not in wanted and not (prefix + key).startswith(others + beside) and not key.endswith("n_averaged")
    ]


def _load(module: Any, state: Tensors, *, strict: bool) -> None:
    own = module.state_dict()
    versioned = type(own)(state)
    # Without its version marks, a module would take the keys for an old layout and try to upgrade them.
    versioned._metadata = getattr(own, "_metadata", None)
    module.load_state_dict(versioned, strict=strict)


def load_strictly(module: Any, checkpoint: Any, choice: str | None) -> None:
    stored, own = dict(_tensors(checkpoint)), module.state_dict(keep_vars=True)
    prefix = _choose(stored, own, choice)
    state = {key: tensor for key, tensor in _under(stored, prefix).items() if key in own}
    buffers = dict(module.named_buffers())
    unexpected = [key for key in _unexpected(checkpoint, stored, own, prefix) if key not in buffers]
    faults = {
        "missing from the checkpoint": _missing(state, own),
        "not in the model": unexpected,
        "of another shape": [
            f"{key} ({list(tensor.shape)} in the checkpoint, {list(own[key].shape)} in the model)"
            for key, tensor in state.items()
            if not (key.endswith("_extra_state") or torch.nn.parameter.is_lazy(own[key]))
            and tensor.shape != own[key].shape
        ],
    }
    if not any(faults.values()):
        _load(module, state, strict=False)
        return
    try:
        # A module's own hooks may know the keys, as weight_norm knows those of its older form.
        _load(module, state | {key: stored[prefix + key] for key in unexpected}, strict=True)
    except (RuntimeError, KeyError) as error:
        listed = "".join(f"\n  {fault}: {some_of(keys)}" for fault, keys in faults.items() if keys)
        advice = "Check that the factory and model.args build the network that was trained."
        raise RecipeError(f"the weights do not fit the model.{listed}\n{advice}", key="model.weights") from error
