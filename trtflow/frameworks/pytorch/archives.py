"""TorchScript and torch.export archives.

Both formats can carry code that runs on loading. Without `trust`, an archive loads only if all that it holds
is tensors and PyTorch's own operators.
"""

import json
import os
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.utils import _pytree

from trtflow.errors import RecipeError, summary_of
from trtflow.frameworks.pytorch.checkpoints import needs_trust
from trtflow.signature import UNKNOWN, Json, Tensor

_KEY = "model.path"
_REACHES_OUTSIDE = re.compile(r"__setstate__|\b(?:save|from_file|PythonOp)\b|\bops\s*\.\s*(?!prims?\.|aten\.)\w+")

_PLAIN_ENTRY = re.compile(
    r"data/(weights/weight|constants/tensor)_\d+|data/(weights|constants)/model_\w+_config\.json|models/model\.json"
    r"|data/sample_inputs/model\.pt|archive_format|archive_version|byteorder|\.data/\w+|extra/.*"
)
_OPERATOR = re.compile(r"torch\.ops\.(aten|prims|higher_order)(\.\w+){1,2}|torch\.sym_\w+|(_operator|math)\.[a-z_]+")
_NO_OPERATOR = re.compile(r"__\w+__\.\w+\.|\.(from_file|save|attrgetter|methodcaller|call|__\w+)$|\.(from_file|save)\.")
_SIZE_EXPRESSION = re.compile(
    r"(?:Symbol\('\w+'|[A-Z][A-Za-z]*\(|\b(?:positive|nonnegative|integer|real|precision)=|\b[su]\d+\b|\b(?:True|False|true|false|oo|int_oo)\b"
    r"|'[-\d.e+]+'|[-+*/%<>=(), \d])*"
)
_PLAIN_CONTAINER = re.compile(r"builtins\.\w+|collections\.(OrderedDict|namedtuple)")
_NEVER_EVALUATED = {"metadata", "guards_code", "torch_version", "as_string", "as_strings"}


def _code_in_torchscript(path: Path) -> str | None:
    archive = torch._C.PyTorchFileReader(str(path))
    for name in archive.get_all_records():
        if name.lower().endswith(".py") and (found := _REACHES_OUTSIDE.search(archive.get_record(name).decode())):
            return f"TorchScript that uses `{found[0]}`"
    return None


def load_torchscript(path: Path, trust: bool) -> Any:
    # PyTorch 2.16 no longer has it as torch.jit.load.
    from torch.jit._serialization import load

    try:
        if not trust and (code := _code_in_torchscript(path)):
            raise needs_trust(path, code, _KEY)
        return load(path, map_location="cpu")
    except RuntimeError as error:
        raise RecipeError(f"PyTorch cannot load {path.name}: {summary_of(error)}", key=_KEY) from error


def _texts(value: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a JSON value that loading may turn into Python source, with the key that holds it."""
    if key in ("in_spec", "out_spec", "context") and isinstance(value, str) and value.startswith(("[", "null")):
        yield from _texts(json.loads(value), "spec")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield "", name
            if name not in _NEVER_EVALUATED:
                yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str) or (key == "use_pickle" and value):
        yield key, str(value)


def _is_plain(key: str, text: str) -> bool:
    if key in ("target", "as_operator"):
        return bool(_OPERATOR.fullmatch(text)) and not _NO_OPERATOR.search(text)
    if key == "expr_str" or (not key and re.fullmatch(r"[\dsu*+ -]+", text)):
        return bool(_SIZE_EXPRESSION.fullmatch(text))
    if key == "type" and "." in text:
        return bool(_PLAIN_CONTAINER.fullmatch(text))
    return key != "use_pickle" and bool(re.fullmatch(r"[\w.@]*|[-+]?Infinity", text))


def _code_in_exported_program(path: Path) -> str | None:
    archive = torch._C.PyTorchFileReader(str(path))
    for name in archive.get_all_records():
        if not _PLAIN_ENTRY.fullmatch(name):
            return f"`{name}`, which is neither a tensor nor a graph"
        if name.endswith(".json") and not name.startswith("extra/"):
            for key, text in _texts(json.loads(archive.get_record(name))):
                if not _is_plain(key, text):
                    return "pickled objects" if key == "use_pickle" else f"`{text[:80]}`, which is no PyTorch operator"
    return None


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """An exported program that takes its tensors one after another, however they were nested when exported."""

    def __init__(self, program: Any, constants: list[Any]) -> None:
        super().__init__()
        self.program = program.module(check_guards=False)
        self._structure, self._constants = program.call_spec.in_spec, constants

    def train(self, mode: bool = True) -> Any:
        """The TorchScript exporter calls it, and a program refuses: its mode was fixed when it was exported."""
        return self

    def forward(self, *tensors: Any) -> Any:
        given = iter(tensors)
        leaves = [next(given) if leaf is torch.Tensor else leaf for leaf in self._constants]
        arguments, keywords = _pytree.tree_unflatten(leaves, self._structure)
        return self.program(*arguments, **keywords)


def load_exported_program(path: Path, trust: bool) -> tuple[Any, list[Tensor]]:
    from torch.export.passes import move_to_device_pass

    try:
        if not trust and (code := _code_in_exported_program(path)):
            raise needs_trust(path, code, _KEY)
        # The archive's sample inputs are a pickle, which PyTorch would load unsafely if it cannot safely.
        with (
            patch.dict(os.environ, {} if trust else {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}),
            path.open("rb") as file,
        ):
            program = move_to_device_pass(torch.export.load(file), "cpu")
    except pickle.UnpicklingError as error:
        raise needs_trust(path, "pickled objects", _KEY) from error
    except (RuntimeError, ValueError, KeyError) as error:
        raise RecipeError(f"PyTorch cannot load {path.name}: {summary_of(error)}", key=_KEY) from error
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    inputs, leaves = [], []
    for spec in program.graph_signature.input_specs:
        if spec.kind.name != "USER_INPUT":
            continue
        value = values[spec.arg.name]
        leaves.append(torch.Tensor if isinstance(value, torch.Tensor) else spec.arg.value)
        if isinstance(value, torch.Tensor):
            shape = tuple(size if isinstance(size, int) else UNKNOWN for size in value.shape)
            # NumPy has no BF16. The weights are widened too, as for any checkpoint.
            dtype = torch.float32 if value.dtype == torch.bfloat16 else value.dtype
            inputs.append(Tensor(spec.arg.name, shape, str(dtype).removeprefix("torch.")))
    return _Flat(program, leaves), inputs
