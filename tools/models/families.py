"""Breadth: each torchvision family, pretrained transformers on real inputs, and sizes that change."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from models import zoo
from models.cases import Case, Cases, Lambda, enlivened

SMALL_SIDE = 96
# Each with its usual side, the smallest that it takes, and its options.
CLASSIFIERS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "alexnet": (224, SMALL_SIDE, {}),
    "convnext_tiny": (224, SMALL_SIDE, {}),
    "densenet121": (224, SMALL_SIDE, {}),
    "efficientnet_b0": (224, SMALL_SIDE, {}),
    "efficientnet_v2_s": (384, SMALL_SIDE, {}),
    "googlenet": (224, SMALL_SIDE, {"aux_logits": False, "init_weights": False}),
    "inception_v3": (299, 139, {"aux_logits": False, "init_weights": False}),
    "maxvit_t": (224, 224, {}),
    "mnasnet0_5": (224, SMALL_SIDE, {}),
    "mobilenet_v2": (224, SMALL_SIDE, {}),
    "mobilenet_v3_small": (224, SMALL_SIDE, {}),
    "regnet_x_400mf": (224, SMALL_SIDE, {}),
    "regnet_y_400mf": (224, SMALL_SIDE, {}),
    "resnet18": (224, SMALL_SIDE, {}),
    "resnext50_32x4d": (224, SMALL_SIDE, {}),
    "shufflenet_v2_x0_5": (224, SMALL_SIDE, {}),
    "squeezenet1_1": (224, SMALL_SIDE, {}),
    "swin_t": (224, SMALL_SIDE, {}),
    "swin_v2_t": (256, SMALL_SIDE, {}),
    "vgg11_bn": (224, SMALL_SIDE, {}),
    "vit_b_32": (224, 224, {}),
    "wide_resnet50_2": (224, SMALL_SIDE, {}),
}
SEGMENTERS = ("deeplabv3_mobilenet_v3_large", "fcn_resnet50", "lraspp_mobilenet_v3_large")


def alexnet(side: int) -> Case:
    """With no batch norm and PyTorch's default weights, its biases would drown its input."""
    import torchvision

    model = torchvision.models.alexnet()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return enlivened(model, torch.randn(1, 3, side, side))


def torchvision_families(small: bool) -> Cases:
    cases: Cases = {}
    for name, (usual, least, options) in CLASSIFIERS.items():
        make: Callable[[int], Case] = alexnet if name == "alexnet" else partial(zoo.vision, name, batch=1, **options)
        cases[f"tv_{name}"] = partial(make, least if small else usual)
    for name in SEGMENTERS:
        cases[f"tv_{name}"] = partial(zoo.vision, name, SMALL_SIDE if small else 520, weights_backbone=None)
    return cases


def photo_for(repository: str) -> Tensor:
    """Eileen Collins, by NASA (public domain), as scikit-image ships it."""
    import skimage.data
    from transformers import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(repository)(skimage.data.astronaut(), return_tensors="pt").pixel_values


def pretrained_vit() -> Case:
    from transformers import AutoModelForImageClassification

    repository = "google/vit-base-patch16-224"
    model = AutoModelForImageClassification.from_pretrained(repository)
    return Case(Lambda(lambda net, x: net(x).logits, model).eval(), (photo_for(repository),))


def pretrained_detr(small: bool) -> Case:
    from transformers import AutoModelForObjectDetection

    repository = "facebook/detr-resnet-50"
    model, photo = AutoModelForObjectDetection.from_pretrained(repository), photo_for(repository)
    if small:
        photo = nn.functional.interpolate(photo, (320, 320), mode="bilinear", antialias=True)
    return Case(Lambda(lambda net, x: net(x)[:2], model).eval(), (photo,))


def pretrained_minilm() -> Case:
    from transformers import AutoModel, AutoTokenizer

    def embed(net: nn.Module, tokens: Tensor, mask: Tensor) -> Tensor:
        states = net(tokens, attention_mask=mask).last_hidden_state
        return nn.functional.normalize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["Pumice is a volcanic rock so porous that it floats.", "Some stones swim.", "The train is late again."]
    encoded = AutoTokenizer.from_pretrained(repository)(sentences, padding=True, return_tensors="pt")
    return Case(
        Lambda(embed, AutoModel.from_pretrained(repository)).eval(), (encoded.input_ids, encoded.attention_mask)
    )


def pretrained(small: bool) -> Cases:
    return {"vit": pretrained_vit, "detr": partial(pretrained_detr, small), "minilm": pretrained_minilm}


def densenet161_dynamic(small: bool) -> Case:
    side = SMALL_SIDE if small else 224
    # Exports of some PyTorch versions demand that each pooling meets an even size, as in their example.
    sizes = [(2, side, side + 32), (1, side, side), (3, side - 32, side + 64)]
    first, *others = [(torch.randn(batch, 3, height, width),) for batch, height, width in sizes]
    return Case(
        zoo.vision("densenet161", side).model, first, ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},), others
    )


def bert_dynamic() -> Case:
    case = zoo.bert_base()
    others = [(torch.randint(30000, (1, length)),) for length in (1, 2, 37, 512)]
    return Case(case.model, case.inputs, (({1: Dim("length", min=1, max=512)},),), others)


def mask_then_nms() -> Case:
    from torchvision.ops import nms

    def detect(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes, scores = boxes[scores > 0.6], scores[scores > 0.6]
        kept = nms(boxes, scores, 0.3)
        return kept, boxes[kept], scores[kept]

    def candidates(best_score: float) -> tuple[Tensor, Tensor]:
        corners = torch.rand(500, 2) * 200
        return torch.cat([corners, corners + 20 + torch.rand(500, 2) * 40], 1), torch.rand(500) * best_score

    return Case(Lambda(detect), candidates(1), other_inputs=[candidates(0.61), candidates(0.5)])


def dynamic(small: bool) -> Cases:
    return {
        "densenet161_dynamic": partial(densenet161_dynamic, small),
        "bert_dynamic": bert_dynamic,
        "mask_then_nms": mask_then_nms,
    }
