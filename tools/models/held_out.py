"""The second set of networks. They are timed and reported, but no rule or coefficient may be fitted to them."""

from functools import partial

import torch

from models.cases import Case, Cases, Lambda, enlivened
from models.zoo import vision


def fcn_resnet50() -> Case:
    """Segmentation, with an output of 22 MB."""
    from torchvision.models import segmentation

    model = Lambda(lambda net, x: net(x)["out"], segmentation.fcn_resnet50(weights_backbone=None))
    return enlivened(model, torch.randn(1, 3, 512, 512))


def r2plus1d_18() -> Case:
    """A clip of 16 frames."""
    from torchvision.models import video

    return enlivened(video.r2plus1d_18(), torch.randn(1, 3, 16, 112, 112))


def segformer_b0() -> Case:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    model = SegformerForSemanticSegmentation(SegformerConfig(num_labels=150))
    return enlivened(Lambda(lambda net, x: net(x).logits, model), torch.randn(1, 3, 512, 512))


def wav2vec2_base() -> Case:
    """Five seconds of speech."""
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    return enlivened(Lambda(lambda net, x: net(x).logits, Wav2Vec2ForCTC(Wav2Vec2Config())), torch.randn(1, 80000))


def gpt2() -> Case:
    """A prompt of 256 tokens, with the logits of the last."""
    from transformers import GPT2Config, GPT2LMHeadModel

    model = Lambda(lambda net, x: net(x, logits_to_keep=1).logits, GPT2LMHeadModel(GPT2Config(use_cache=False)))
    return enlivened(model, torch.randint(50000, (1, 256)))


def distilbert_batch8() -> Case:
    """Texts of unequal lengths, with their mask."""
    from transformers import DistilBertConfig, DistilBertModel

    model = Lambda(lambda net, x, mask: net(x, mask).last_hidden_state[:, 0], DistilBertModel(DistilBertConfig()))
    mask = torch.arange(128) < torch.randint(64, 129, (8, 1))
    return enlivened(model, torch.randint(30000, (8, 128)), mask.long())


def t5_small_encoder() -> Case:
    from transformers import T5Config, T5EncoderModel

    model = Lambda(lambda net, x: net(x).last_hidden_state, T5EncoderModel(T5Config()))
    return enlivened(model, torch.randint(32000, (1, 512)))


MODELS: Cases = {
    **{name: partial(vision, name) for name in ("regnet_y_1_6gf", "vgg16_bn", "shufflenet_v2_x1_0", "maxvit_t")},
    "fcn_resnet50": fcn_resnet50,
    "r2plus1d_18": r2plus1d_18,
    "segformer_b0": segformer_b0,
    "wav2vec2_base": wav2vec2_base,
    "gpt2": gpt2,
    "distilbert_batch8": distilbert_batch8,
    "t5_small_encoder": t5_small_encoder,
}
