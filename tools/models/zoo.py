"""The networks that Pumice is measured on, built offline with seeded weights."""

from functools import partial

import torch
from torch import nn

from models.cases import Case, Cases, Lambda, enlivened


def vision(name: str, side: int = 224, batch: int = 1, **options: object) -> Case:
    import torchvision

    case = enlivened(torchvision.models.get_model(name, **options), torch.randn(1, 3, side, side))
    return case if batch == 1 else Case(case.model, (torch.randn(batch, 3, side, side),))


def wav2letter() -> Case:
    """The waveform variant of Collobert et al. 2016: (channels, kernel, stride) a layer."""
    layers: list[nn.Module] = []
    width = 1
    plan = [(250, 250, 160), (250, 48, 2), *[(250, 7, 1)] * 7, (2000, 32, 1), (2000, 1, 1), (40, 1, 1)]
    for channels, kernel, stride in plan:
        convolution = nn.Conv1d(width, channels, kernel, stride, padding=kernel // 2)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.ReLU()]
        width = channels
    return enlivened(nn.Sequential(*layers, nn.LogSoftmax(dim=1)), torch.randn(1, 1, 48000))


def panda_small() -> Case:
    """PanDA-small's network: Depth Anything V2 small on a 504 x 1008 panorama."""
    from transformers import DepthAnythingConfig, DepthAnythingForDepthEstimation

    model = DepthAnythingForDepthEstimation(DepthAnythingConfig(depth_estimation_type="metric"))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return enlivened(Lambda(lambda net, x: net(x).predicted_depth, model), torch.randn(1, 3, 504, 1008))


def bert_base() -> Case:
    from transformers import BertConfig, BertModel

    model = Lambda(lambda net, x: net(x).last_hidden_state, BertModel(BertConfig()))
    return enlivened(model, torch.randint(30000, (1, 128)))


def conv_band() -> Case:
    """Output widths of 168 to 192 made this layer non-deterministic in another engine."""
    return enlivened(nn.Conv2d(48, 176, 3, padding=1, bias=False), torch.randn(1, 48, 64, 64))


def cubes(side: int) -> Case:
    """Three products of side^3. The middle one reads and writes halves, like a layer inside a network."""
    layers = (nn.Linear(side, side, bias=False) for _ in range(3))
    return Case(nn.Sequential(*layers).eval(), (torch.randn(side, side),))


NETWORKS: Cases = {
    "mobilenet_v2": partial(vision, "mobilenet_v2"),
    "resnet50": partial(vision, "resnet50"),
    "efficientnet_v2_s": partial(vision, "efficientnet_v2_s", 384),
    "convnext_tiny": partial(vision, "convnext_tiny"),
    "inception_v3": partial(vision, "inception_v3", 299, aux_logits=False, init_weights=False),
    "densenet161": partial(vision, "densenet161"),
    "vit_b_16": partial(vision, "vit_b_16"),
    "wav2letter": wav2letter,
    "panda_small": panda_small,
    "bert_base": bert_base,
}
MODELS: Cases = {**NETWORKS, "conv_band": conv_band}
BATCHED: Cases = {f"{name}_batch32": partial(vision, name, batch=32) for name in ("resnet50", "vit_b_16")}
PRODUCTS: Cases = {"cubes_4096": partial(cubes, 4096)}
