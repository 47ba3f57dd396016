"""torchvision's detectors as they come, on a small backbone, and what else `pumice.export` replaces."""

import pytest
import torch
from torch import nn, randn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.ops import MultiScaleRoIAlign, batched_nms

import pumice
from eager import Function, assert_matches, devices


class Pyramid(nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 32, 8, 8), nn.Conv2d(3, 32, 16, 16)

    def forward(self, x):
        return {"0": self.fine(x), "1": self.coarse(x)}


def two_stages(kind, **parts):
    pool = MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=24)
    head = detection.faster_rcnn.TwoMLPHead(32 * 9, 16)
    anchors = AnchorGenerator(((12,), (30,)), ((0.5, 1),) * 2)
    return kind(
        Pyramid(), None, 48, 64, rpn_anchor_generator=anchors, rpn_pre_nms_top_n_test=40, rpn_post_nms_top_n_test=30,
        box_roi_pool=pool, box_head=head, box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 4),
        box_detections_per_img=7, **parts,
    )  # fmt: skip


def one_stage(kind, ratios):
    anchors = AnchorGenerator(((12,), (30,)), (ratios,) * 2)
    return kind(Pyramid(), 3, 48, 64, anchor_generator=anchors, topk_candidates=50, score_thresh=0.01)


def ssd():
    backbone = Pyramid()
    backbone.out_channels = [32, 32]
    return detection.ssd.SSD(
        backbone, DefaultBoxGenerator([[2], [2]]), (64, 48), 4, topk_candidates=30, score_thresh=0.3
    )


def heads(name, channels):
    pool = MultiScaleRoIAlign(["0", "1"], 6, -1 if name == "keypoint" else 2, canonical_scale=24)
    return {f"{name}_roi_pool": pool, f"{name}_head": nn.ReLU(), f"{name}_predictor": nn.Conv2d(32, channels, 1)}


DETECTORS = {
    "ssd": ssd,
    "retinanet": lambda: one_stage(detection.RetinaNet, (0.5, 1)),
    "fcos": lambda: one_stage(detection.FCOS, (1,)),
    "mask_rcnn": lambda: two_stages(detection.MaskRCNN, **heads("mask", 4)),
    "keypoint_rcnn": lambda: two_stages(detection.KeypointRCNN, **heads("keypoint", 3)),
}


@torch.no_grad()
@pytest.mark.parametrize("name", DETECTORS)
def test_detections_are_pytorchs(name, tmp_path):
    detector = DETECTORS[name]().eval()
    for layer in detector.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    images = [torch.rand(3, 60, 80)]
    program = pumice.export(detector, (images,))
    torch.export.save(program, tmp_path / "detector.pt2")
    expected = detector(images)
    assert len(expected[0]["boxes"]) > 3
    torch.testing.assert_close(program.module()(images), expected, rtol=1e-4, atol=1e-3)
    # The kernels have tests of their own, and compiling them is slow.
    for device in devices()[: 2 if name == "mask_rcnn" else 1]:
        model = pumice.load(tmp_path / "detector.pt2", device=device)
        torch.testing.assert_close(model(images), expected, rtol=1e-4, atol=1e-3)


def test_batched_nms_of_filtered_boxes_and_its_restoration():
    def function(boxes, scores, labels):
        sure = scores > 0.3
        return batched_nms(boxes[sure], scores[sure], labels[sure], 0.2)

    code, corners = batched_nms.__code__, torch.rand(40, 2) * 12
    inputs = torch.cat([corners, corners + 5], 1), torch.rand(40), torch.randint(3, (40,))
    model = pumice.compile(Function(function), inputs, device=devices()[-1])
    assert batched_nms.__code__ is code
    assert model.summary().segments == 1
    torch.testing.assert_close(model(*inputs), function(*inputs))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    bias = randn(4, 9)
    mask = create_block_mask(lambda b, h, q, k: (q > k) & (q - k < 5), None, None, 9, 9, device="cpu")

    def function(q, k, v):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s.tanh() + bias[h][j] * (i - j), mask, enable_gqa=True)

    assert_matches(function, randn(2, 4, 9, 16), randn(2, 2, 9, 16), randn(2, 2, 9, 16))


@torch.library.custom_op("pumice_tests::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return torch.from_numpy(x.numpy() / (1 + abs(x.numpy()) / limit))


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))


def test_a_custom_op_runs_once_it_has_a_decomposition():
    x = randn(5)
    program = pumice.export(Function(lambda x: soft_clip(x, 2.0)), (x,))
    with pytest.raises(pumice.UnsupportedError, match=r"soft_clip(.|\n)*decomposition"):
        pumice.compile(program, device=devices()[0])
    program = program.run_decompositions(
        {torch.ops.pumice_tests.soft_clip.default: lambda x, limit: x / (1 + x.abs() / limit)}
    )
    torch.testing.assert_close(pumice.compile(program, device=devices()[0])(x), soft_clip(x, 2.0))
