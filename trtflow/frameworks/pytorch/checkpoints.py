"""Reads a PyTorch checkpoint, whatever wrote it, without running code from it unless it is trusted."""

import json
import pickle
import re
from pathlib import Path
from typing import Any

import torch

from trtflow.errors import RecipeError, some_of, summary_of
from trtflow.frameworks.formats import Format, format_of
from trtflow.packages import require
from trtflow.usercode.calling import make_neighbours_importable, users_fault
from trtflow.usercode.sightings import depend_on


def _harmless_globals() -> list[Any]:
    """Plain data that training scripts store beside the weights."""
    import argparse
    import collections
    import pathlib

    import numpy as np

    rebuilders = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    return [
        *(
            argparse.Namespace,
            collections.defaultdict,
            dict,
            list,
            int,
            pathlib.PosixPath,
            np.ndarray,
            np.dtype,
        ),
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
        *((f, f"numpy.{core}.multiarray.{f.__name__}") for f in rebuilders for core in ("core", "_core")),  # type: ignore[union-attr]
    ]


def needs_trust(path: Path, what: str, key: str) -> RecipeError:
    return RecipeError(
        f"{path.name} holds {what}, and loading it would run code from the file. "
        "If you trust its source, add `trust: true` under `model`.",
        key=key,
    )


def _unpickle(path: Path, trust: bool, key: str) -> Any:
    is_zip = path.open("rb").read(2) == b"PK"
    if trust:
        make_neighbours_importable(Path.cwd())
        with users_fault(f"unpickling {path.name}, whose classes must be importable from the recipe's folder,", key):
            return torch.load(path, map_location="cpu", weights_only=False, mmap=is_zip)
    with torch.serialization.safe_globals(_harmless_globals()):
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError as error:
            classes = re.findall(r"GLOBAL (\S+)", str(error))
            if not is_zip and "zipfile" in str(error):
                what = "pickles in the format of PyTorch 1.5 and earlier, which this PyTorch cannot read safely"
                raise needs_trust(path, what, key) from error
            if is_zip and classes:
                classes = torch.serialization.get_unsafe_globals_in_checkpoint(path) or classes
            raise needs_trust(
                path, f"pickled objects ({some_of(sorted(classes)) or 'of unknown classes'})", key
            ) from error


def _in_folder(folder: Path, key: str) -> Path:
    files = sorted(folder.iterdir())
    for suffixes in (
        (".safetensors.index.json",),
        (".index.json",),
        (".safetensors",),
        (".bin", ".pt", ".pth", ".ckpt"),
    ):
        found = [file for file in files if file.name.endswith(suffixes) and file.name != "training_args.bin"]
        if len(found) == 1:
            return found[0]
        if found:
            raise RecipeError(f"the folder holds {some_of([file.name for file in found])}; name one", key=key)
    raise RecipeError("the folder holds no checkpoint", key=key)


def _shards(index: Path, trust: bool, key: str) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
        shard = index.parent / name
        if Path(name).name != name or not shard.is_file() or format_of(shard, key) == Format.SHARD_INDEX:
            raise RecipeError(f"{index.name} names the shard `{name}`, which is not beside it", key=key)
        state |= read_checkpoint(shard, trust, key)
    return state


def read_checkpoint(path: Path, trust: bool, key: str) -> Any:
    path = _in_folder(path, key) if path.is_dir() else path
    depend_on(path)
    found = format_of(path, key)
    try:
        if found == Format.SAFETENSORS:
            return require("safetensors.torch").load_file(path)
        if found == Format.SHARD_INDEX:
            return _shards(path, trust, key)
        if found == Format.TORCH_PICKLE:
            return _unpickle(path, trust, key)
    except Exception as error:
        if hasattr(error, "exit_code"):
            raise
        raise RecipeError(f"{path.name} is damaged or cut short ({summary_of(error)})", key=key) from error
    raise RecipeError(f"{path.name} is {found}, not a PyTorch checkpoint; a whole model goes under model.path", key=key)
