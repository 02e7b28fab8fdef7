"""A Keras model of either version, on either backend, as a function from named tensors to named tensors."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtflow.accuracy.generated import Arrays
from trtflow.errors import RecipeError
from trtflow.frameworks.contract import name_outputs
from trtflow.frameworks.keras import policies, weights
from trtflow.graph.indices import with_rows
from trtflow.signature import UNKNOWN, Tensor
from trtflow.usercode.calling import users_fault


def declared(name: str, tensor: Any) -> Tensor:
    """From a Keras tensor or a TensorSpec."""
    dtype = str(getattr(tensor.dtype, "name", tensor.dtype))
    if dtype == "string":
        raise RecipeError(
            f"the input `{name}` is text, but an engine takes only numbers. Save the model without the layers "
            "that decode or tokenize, and do that work before calling the engine.",
            key="model",
        )
    if getattr(tensor.shape, "rank", 0) is None:
        raise RecipeError(f"the input `{name}` has no shape; save the model with one", key="model")
    sizes = enumerate(tensor.shape)
    return Tensor(
        name, tuple(size if size is not None else UNKNOWN if axis else "batch" for axis, size in sizes), dtype
    )


def _leaves(nest: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each tensor, with the keys that lead to it; positions count only below a key."""
    if isinstance(nest, Mapping):
        for key, item in nest.items():
            yield from _leaves(item, (*keys, str(key)))
    elif isinstance(nest, list | tuple):
        for index, item in enumerate(nest):
            yield from _leaves(item, keys and (*keys, str(index)))
    elif nest is not None:
        yield keys, nest


def _filled(nest: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(nest, Mapping):
        return {key: _filled(item, tensors) for key, item in nest.items()}
    if isinstance(nest, list | tuple):
        return (tuple if isinstance(nest, tuple) else list)(_filled(item, tensors) for item in nest)
    return next(tensors)


def _symbolic(model: Any, side: str) -> Any:
    """The `input` or `output` that the model was defined with; None for a subclassed model."""
    flat = getattr(model, f"{side}s", None)
    if not flat:
        return None
    nest = getattr(model, side, None)
    return flat[0] if nest is None else nest


def _names(nest: Any, taken: Sequence[str] = ()) -> list[str]:
    """A dictionary's keys, else the name of the layer that gives each tensor."""
    leaves = list(_leaves(nest))
    names, seen = [], Counter(taken)
    for index, (keys, tensor) in enumerate(leaves):
        history = getattr(tensor, "_keras_history", None)
        name = ".".join(keys) or (history[0].name if history else f"output_{index}" if len(leaves) > 1 else "output")
        names.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


class Network:
    def __init__(self, model: Any, library: Any, weights_file: str | None, outputs: Sequence[str]) -> None:
        self.model, self.library = model, library
        self._weights_file, self._wanted, self._is_ready = weights_file, outputs, False
        self._inputs, self._outputs = _symbolic(model, "input"), _symbolic(model, "output")
        tensors = [tensor for _, tensor in _leaves(self._inputs)]
        self.declared_inputs = [
            self._with_ids(declared(name, tensor), tensor)
            for name, tensor in zip(_names(self._inputs), tensors, strict=True)
        ]
        if stateful := [layer.name for layer in self.recurrent_layers if layer.stateful]:
            raise RecipeError(
                f"`{stateful[0]}` is stateful, but an engine keeps nothing between calls. Make the state an input "
                "and an output, with `initial_state` and `return_state=True`.",
                key="model",
            )

    def _with_ids(self, described: Tensor, tensor: Any) -> Tensor:
        """Keras also takes an Embedding's ids as floats, and its exported lookup hides their range."""
        embeddings = (layer for layer in self.model.layers if isinstance(layer, self.library.layers.Embedding))
        sizes = [layer.input_dim for layer in embeddings if getattr(layer, "input", None) is tensor]
        return with_rows(described, min(sizes, default=None))

    @property
    def recurrent_layers(self) -> list[Any]:
        return [layer for layer in policies.layers_of(self.model) if isinstance(layer, self.library.layers.RNN)]

    def _arguments(self, tensors: Mapping[str, Any]) -> Any:
        if self._inputs is not None:
            return _filled(self._inputs, (tensors[tensor.name] for tensor in self.declared_inputs))
        in_order = list(tensors.values())
        return in_order[0] if len(in_order) == 1 else in_order

    def _build(self, example: Mapping[str, Any]) -> None:
        # Whatever drew random numbers since the factory ran must not change the weights.
        self.library.utils.set_random_seed(0)
        self.model(self._arguments(example), training=False)

    def prepare(self, example: Arrays, to_tensor: Any) -> None:
        """A subclassed model has no variables to load weights into until it has seen an input."""
        if self._is_ready:
            return
        if self._inputs is None:
            with users_fault("the model", "model"):
                self._build({name: to_tensor(array) for name, array in example.items()})
        if self._weights_file:
            weights.load_strictly(self.model, Path(self._weights_file))
        with users_fault("rebuilding the model in FP32", "model"):
            self.model = policies.in_fp32(self.model, self.library)
        self._is_ready = True

    def __call__(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        result = self.model(self._arguments(tensors), training=False)
        leaves = [tensor for _, tensor in _leaves(result)]
        is_named = any(keys for keys, _ in _leaves(result))
        found = _names(result if is_named or self._outputs is None else self._outputs, taken=list(tensors))
        chosen = name_outputs(found, self._wanted, positional=not is_named)
        return {name: leaves[index] for name, index in chosen.items()}
