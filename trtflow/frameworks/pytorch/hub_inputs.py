"""The inputs that a transformers model usually takes, from its config."""

import inspect
from typing import Any

import torch

from trtflow.signature import Tensor

_SECOND_OF_AUDIO = 16000


def _image(config: Any) -> Tensor:
    side = getattr(config, "image_size", 224)
    size = (side, side) if isinstance(side, int) else tuple(side)
    return Tensor("pixel_values", ("batch", getattr(config, "num_channels", 3), *size), "float32")


def _tokens(name: str, config: Any, length: int | str) -> Tensor:
    return Tensor(name, ("batch", length), "int64", (0, config.vocab_size - 1))


def _text(config: Any, length: int | str) -> list[Tensor]:
    masks = ["attention_mask", *["token_type_ids"] * (getattr(config, "type_vocab_size", 0) > 1)]
    return [_tokens("input_ids", config, length), *(Tensor(name, ("batch", length), "int64") for name in masks)]


def _for_the_encoder(config: Any, main: str) -> list[Tensor]:
    if main == "pixel_values":
        return [_image(getattr(config, "encoder", config))]
    if main == "input_ids" and hasattr(config, "vocab_size"):
        return _text(config, "sequence")
    # As in CLIP, whose texts are short and padded to their full length.
    if main == "input_ids" and hasattr(config, "text_config") and hasattr(config, "vision_config"):
        length = getattr(config.text_config, "max_position_embeddings", None)
        return [*_text(config.text_config, length), _image(config.vision_config)] if length and length <= 128 else []
    if main == "input_values" and hasattr(config, "conv_kernel"):
        return [Tensor(main, ("batch", _SECOND_OF_AUDIO), "float32")]
    if main == "input_features" and config.model_type == "whisper":
        return [Tensor(main, ("batch", config.num_mel_bins, 2 * config.max_source_positions), "float32")]
    return []


def _needs_the_decoders_tokens(module: Any) -> bool:
    """BART makes them from the encoder's, and T5 does not. Only running the model tells."""
    if "decoder_input_ids" not in inspect.signature(module.forward).parameters:
        return False
    if module.main_input_name != "input_ids":
        return True
    try:
        with torch.no_grad():
            module(input_ids=torch.ones(1, 2, dtype=torch.int64))
    except Exception as error:
        return "inputs_embeds" in str(error)
    return False


def usual_inputs(module: Any) -> list[Tensor]:
    """Empty for a kind of model that is not known."""
    inputs = _for_the_encoder(module.config, module.main_input_name)
    if inputs and _needs_the_decoders_tokens(module):
        inputs.append(_tokens("decoder_input_ids", getattr(module.config, "decoder", module.config), "target"))
    return inputs
