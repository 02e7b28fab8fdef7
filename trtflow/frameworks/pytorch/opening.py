"""From a factory's result or a saved model to a module that is ready to run."""

from pathlib import Path
from typing import Any

import torch

from trtflow.errors import RecipeError, did_you_mean
from trtflow.frameworks.formats import Format
from trtflow.frameworks.pytorch import archives
from trtflow.frameworks.pytorch.checkpoints import read_checkpoint
from trtflow.frameworks.pytorch.model import TorchModel
from trtflow.frameworks.pytorch.weights import load_strictly
from trtflow.frameworks.pytorch.widening import widen
from trtflow.signature import Json


def prepared(module: Any, settings: Json) -> Any:
    """Unwrapped, on the CPU, in eval mode, with the recipe's weights."""
    wrappers = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
    while isinstance(module, wrappers) or hasattr(module, "_orig_mod"):
        module = module.module if isinstance(module, wrappers) else module._orig_mod
    widen(module.cpu())
    if settings["weights"]:
        checkpoint = read_checkpoint(Path(settings["weights"]), settings["trust"], "model.weights")
        load_strictly(module, checkpoint, settings["weights_key"])
    module.eval()
    return module


def from_module(module: Any, settings: Json, outputs: list[str]) -> TorchModel:
    return TorchModel(prepared(module, settings), outputs)


def _pickled_module(path: Path, settings: Json) -> Any:
    found = read_checkpoint(path, settings["trust"], "model.path")
    entries = found if isinstance(found, dict) else {".": found}
    # A loss function is a module too, but has no parameters.
    modules = {str(key): item for key, item in entries.items() if isinstance(item, torch.nn.Module)}
    modules = {key: module for key, module in modules.items() if list(module.parameters())} or modules
    choice = None if settings["weights"] else settings["weights_key"]
    if not modules:
        raise RecipeError(
            f"{path.name} holds weights but no network. Name the code that builds it, and this file as its weights:\n"
            f"model:\n  factory: net.py:build\n  weights: {path.name}",
            key="model.path",
        )
    if choice is not None and choice not in modules:
        raise RecipeError(f"the file has no such model{did_you_mean(choice, modules)}", key="model.weights_key")
    if choice is None and len(modules) > 1:
        message = f"{path.name} holds several models. Choose with `weights_key` under `model`: {' or '.join(modules)}"
        raise RecipeError(message, key="model.path")
    return modules[choice or next(iter(modules))]


def from_file(found: Format, settings: Json, outputs: list[str]) -> TorchModel:
    path = Path(settings["path"])
    if found == Format.TORCH_PICKLE:
        return from_module(_pickled_module(path, settings), settings, outputs)
    if found == Format.TORCHSCRIPT:
        return from_module(archives.load_torchscript(path, settings["trust"]), settings, outputs)
    if settings["weights"]:
        raise RecipeError("a torch.export archive holds its own weights; remove this", key="model.weights")
    module, inputs = archives.load_exported_program(path, settings["trust"])
    model = TorchModel(widen(module), outputs)
    model.declared_inputs = inputs
    return model
