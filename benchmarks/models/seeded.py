"""Full-size architectures with seeded weights, for machines that cannot download the real ones."""

import torch
import transformers as t


def resnet_50():
    return t.ResNetForImageClassification(t.ResNetConfig(num_labels=1000))


def mobilenet_v2():
    model = t.MobileNetV2ForImageClassification(t.MobileNetV2Config(num_labels=1000))
    # With the library's own initial weights, the activations fade to nothing.
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="leaky_relu", a=0.5)
    return model


def vit_base():
    return t.ViTForImageClassification(t.ViTConfig(num_labels=1000))


def bert_base():
    return t.BertModel(t.BertConfig())


def minilm():
    return t.BertModel(t.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))


def gpt2():
    return t.GPT2LMHeadModel(t.GPT2Config(use_cache=False))


def flan_t5_encoder():
    sizes = {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}
    return t.T5EncoderModel(t.T5Config(**sizes, feed_forward_proj="gated-gelu"))


def convnext_tiny():
    return t.ConvNextForImageClassification(t.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.1))


def distilbert():
    return t.DistilBertForSequenceClassification(t.DistilBertConfig(num_labels=100))
