"""A transformers model, by id or folder."""

import inspect
from pathlib import Path
from typing import Any

import torch

from trtflow.errors import MachineError, RecipeError, did_you_mean, some_of, summary_of
from trtflow.frameworks.pytorch.hub_inputs import usual_inputs
from trtflow.frameworks.pytorch.model import TorchModel
from trtflow.frameworks.pytorch.opening import prepared
from trtflow.packages import require
from trtflow.signature import Json
from trtflow.store.hub import HubModel
from trtflow.usercode.sightings import depend_on

_ONLY_FOR_TRAINING = "masked_spec_embed"
"""The fine-tuned checkpoints of wav2vec2 and its kin lack it."""


def _model_class(transformers: Any, config: Any, settings: Json) -> Any:
    name = settings["class"] or next(iter(config.architectures or ()), "AutoModel")
    if hasattr(transformers, name):
        return getattr(transformers, name)
    if settings["class"]:
        raise RecipeError(f"transformers has no such class{did_you_mean(name, dir(transformers))}", key="model.class")
    own_code = (auto for auto, code in getattr(config, "auto_map", {}).items() if str(code).endswith(f".{name}"))
    return getattr(transformers, next(own_code, "AutoModel"))


def _load(settings: Json, *, offline: bool) -> Any:
    transformers = require("transformers")
    source = settings["hub"]
    common = {
        "revision": settings["revision"],
        "trust_remote_code": settings["trust"],
        "local_files_only": offline,
    }
    config, unknown = transformers.AutoConfig.from_pretrained(
        source, return_unused_kwargs=True, **common, **settings["args"]
    )
    for name in unknown.keys() & settings["args"].keys():
        message = f"the model's config has no such setting{did_you_mean(name, config.to_dict())}"
        raise RecipeError(message, key=f"model.args.{name}")
    # A key-value cache is no tensor, and an engine holds no state.
    config.use_cache = False
    model_class = _model_class(transformers, config, settings)
    return model_class.from_pretrained(source, config=config, dtype=torch.float32, output_loading_info=True, **common)


def _load_from_anywhere(settings: Json) -> Any:
    """The copy on this machine goes first, as it does for a cached run."""
    hub = require("huggingface_hub.constants")
    if Path(settings["hub"]).is_dir():
        return _load(settings, offline=False)
    pointer, loaded = HubModel(hub.HF_HUB_CACHE, settings["hub"], settings["revision"]).pointer, None
    try:
        loaded = _load(settings, offline=True) if pointer.is_file() else None
    except OSError:
        print("the local copy is incomplete; downloading")
    loaded = loaded or _load(settings, offline=False)
    # It names the snapshot, and moves when a newer one is downloaded.
    depend_on(pointer)
    return loaded


def _drop_unsaved_pooler(module: Any, missing: set[str]) -> None:
    """A model that was trained without its pooler lacks the weights. No head reads a bare model's, or an encoder's."""
    is_pair = getattr(module.config, "is_encoder_decoder", False) and hasattr(module, "encoder")
    prefix, owner = ("encoder.", module.encoder) if is_pair else ("", module)
    is_optional = "add_pooling_layer" in inspect.signature(type(owner)).parameters
    pooler = getattr(owner, "pooler", None) if is_optional else None
    if pooler is not None and (keys := pooler.state_dict(prefix=f"{prefix}pooler.").keys()) and keys <= missing:
        owner.pooler = None


def _random_weights(module: Any, loading: Json) -> list[str]:
    missing = {key for key in loading["missing_keys"] if not key.endswith(_ONLY_FOR_TRAINING)}
    _drop_unsaved_pooler(module, missing)
    return sorted(missing & module.state_dict().keys())


def _without_a_head(settings: Json) -> Any:
    """None unless the weights are exactly those of the bare model: a config can name a head that was never saved."""
    try:
        module, loading = _load_from_anywhere(settings | {"class": "AutoModel"})
    except ValueError:
        return None
    return None if _random_weights(module, loading) or loading["unexpected_keys"] else module


def from_hub(settings: Json, outputs: list[str]) -> TorchModel:
    try:
        module, loading = _load_from_anywhere(settings)
    except (OSError, ValueError, RuntimeError) as error:
        if "trust_remote_code" in str(error):
            message = "this model comes with its own code. If you trust its source, add `trust: true` under `model`."
            raise RecipeError(message, key="model.hub") from error
        kind = MachineError if "connect" in str(error).lower() else RecipeError
        raise kind(f"cannot load the model: {summary_of(error)}", key="model.hub") from error
    if not settings["weights"] and (missing := _random_weights(module, loading)):
        bare = None if settings["class"] else _without_a_head(settings)
        if bare is None:
            raise RecipeError(
                f"the model has no weights for {some_of(missing)}, which {type(module).__name__} needs, so they "
                "would be random. Name the class that it was trained as in model.class, or give model.weights.",
                key="model.class" if settings["class"] else "model.hub",
            )
        module = bare
    model = TorchModel(prepared(module, settings), outputs)
    model.declared_inputs, model.inputs_are_binding = usual_inputs(module), False
    return model
