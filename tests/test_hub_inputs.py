"""The inputs that a transformers model gets where the recipe names none."""

import pytest
import torch
import transformers as t

from trtflow.accuracy.generated import generate
from trtflow.frameworks.pytorch.hub_inputs import usual_inputs
from trtflow.signature import Signature

pytestmark = pytest.mark.filterwarnings("ignore")

TEXT = ["input_ids", "attention_mask"]
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
T5 = t.T5Config(vocab_size=99, d_model=16, d_ff=16, num_layers=1, num_heads=2)
BOTH_HALVES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
BOTH_HALVES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
CLIP = t.CLIPConfig(text_config=SMALL, vision_config=SMALL | {"image_size": 32})
WHISPER = t.WhisperConfig(max_source_positions=20, **BOTH_HALVES)


@pytest.mark.parametrize(
    ("kind", "config", "names"),
    [
        (t.T5ForConditionalGeneration, T5, [*TEXT, "decoder_input_ids"]),
        (t.T5EncoderModel, T5, TEXT),
        (t.BartModel, t.BartConfig(vocab_size=99, **BOTH_HALVES), TEXT),
        (t.CLIPModel, CLIP, [*TEXT, "pixel_values"]),
        (t.WhisperModel, WHISPER, ["input_features", "decoder_input_ids"]),
        (t.WhisperForAudioClassification, WHISPER, ["input_features"]),
        (t.Wav2Vec2Model, t.Wav2Vec2Config(conv_dim=[8] * 7, **SMALL), ["input_values"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_model_runs_on_them(kind, config, names):
    model = kind(config.__class__.from_dict(config.to_dict())).eval()
    inputs = generate(Signature(tuple(usual_inputs(model))), {"batch": 2, "sequence": 5, "target": 3})
    assert list(inputs) == names
    assert len(model(**{name: torch.tensor(array) for name, array in inputs.items()})[0]) == 2
