"""Equivalents of the post-processing in torchvision's detectors that `torch.export` accepts.

The originals filter their candidates several times over, and decide in Python on how many are left. Here a candidate
that drops out keeps its place with a score of -inf, so only the final count depends on data.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torchvision.models.detection import fcos, retinanet, roi_heads, rpn, ssd
from torchvision.ops import boxes as box_ops
from torchvision.ops import poolers

Size = tuple[int, int]
Detections = dict[str, Tensor]


@torch.library.custom_op("pumice::suppress", mutates_args=())
def suppress(boxes: Tensor, counts: Tensor, threshold: float) -> Tensor:
    """Which of `boxes` [..., N, 4 or 5], best first, non-maximum suppression keeps of the first `counts` [...].

    With a fifth column, only boxes that are equal in that suppress each other.
    """
    kept = torch.zeros(counts.numel(), boxes.shape[-2], dtype=torch.bool, device=boxes.device)
    for flags, rows, count in zip(kept, boxes.reshape(*kept.shape, boxes.shape[-1]), counts.flatten(), strict=True):
        groups = rows[:count, 4:].sum(1)
        for group in groups.unique():
            members = (groups == group).nonzero()[:, 0]
            flags[members[torchvision.ops.nms(rows[members, :4].double(), -members.double(), threshold)]] = True
    return kept.reshape(boxes.shape[:-1])


@suppress.register_fake
def _(boxes: Tensor, counts: Tensor, threshold: float) -> Tensor:
    return boxes.new_empty(boxes.shape[:-1], dtype=torch.bool)


def only(scores: Tensor, condition: Tensor) -> Tensor:
    return torch.where(condition, scores, -math.inf)


def rows_at(boxes: Tensor, positions: Tensor) -> Tensor:
    return boxes.gather(-2, positions[..., None].expand(*positions.shape, boxes.shape[-1]))


def is_large(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] >= least) & (boxes[..., 3] - boxes[..., 1] >= least)


def survivors(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """The descending `scores`, without those of the boxes that a better one of their row suppresses."""
    return only(scores, suppress(boxes.float(), (scores > -math.inf).sum(-1), threshold))


def best(scores: Tensor, most: int) -> Tensor:
    """The flat positions of the best candidates that are left."""
    values, positions = F.pad(scores.flatten(), (0, most), value=-math.inf).topk(most)
    return positions[values > -math.inf]


def best_of_classes(boxes: Tensor, scores: Tensor, threshold: float, most: int) -> Detections:
    """`boxes` and `scores` have a row for each class from 1 on, with its best candidate first."""
    chosen = best(survivors(boxes, scores, threshold), most)
    labels = torch.arange(1, scores.shape[0] + 1, device=scores.device)[:, None].expand_as(scores)
    return {
        "boxes": boxes.flatten(0, 1)[chosen],
        "scores": scores.flatten()[chosen],
        "labels": labels.flatten()[chosen],
    }


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    order = scores.argsort(descending=True, stable=True)
    grouped = torch.cat([boxes.float(), idxs.float()[:, None]], 1)[order]
    return order[suppress(grouped, order.new_full((), order.shape[0]), iou_threshold)]


def ssd_detections(
    self: Any, head_outputs: Detections, image_anchors: list[Tensor], image_shapes: list[Size]
) -> list[Detections]:
    results = []
    for image, (anchors, size) in enumerate(zip(image_anchors, image_shapes, strict=True)):
        boxes = box_ops.clip_boxes_to_image(
            self.box_coder.decode_single(head_outputs["bbox_regression"][image], anchors), size
        )
        scores = head_outputs["cls_logits"][image].softmax(-1)[:, 1:].T
        scores, order = only(scores, scores > self.score_thresh).topk(min(self.topk_candidates, scores.shape[1]))
        results.append(best_of_classes(boxes[order], scores, self.nms_thresh, self.detections_per_img))
    return results


def pyramid_detections(
    self: Any, head_outputs: dict[str, list[Tensor]], anchors: list[list[Tensor]], image_shapes: list[Size]
) -> list[Detections]:
    """For RetinaNet and FCOS."""
    is_fcos = "bbox_ctrness" in head_outputs
    decode = self.box_coder.decode if is_fcos else self.box_coder.decode_single
    results = []
    for image, size in enumerate(image_shapes):
        levels = []
        for level, logits in enumerate(head_outputs["cls_logits"]):
            chances = logits[image].sigmoid()
            if is_fcos:
                chances = (chances * head_outputs["bbox_ctrness"][level][image].sigmoid()).sqrt()
            scores, order = (
                only(chances, chances > self.score_thresh).flatten().topk(min(self.topk_candidates, chances.numel()))
            )
            places = order // logits.shape[-1]
            boxes = decode(head_outputs["bbox_regression"][level][image][places], anchors[image][level][places])
            levels.append((box_ops.clip_boxes_to_image(boxes, size), scores, order % logits.shape[-1]))
        boxes, scores, labels = (torch.cat(parts) for parts in zip(*levels, strict=True))
        scores, order = scores.sort(descending=True, stable=True)
        boxes, labels = boxes[order], labels[order]
        grouped = torch.cat([boxes.float(), labels.float()[:, None]], 1)
        chosen = best(survivors(grouped, scores, self.nms_thresh), self.detections_per_img)
        results.append({"boxes": boxes[chosen], "scores": scores[chosen], "labels": labels[chosen]})
    return results


def filter_proposals(
    self: Any, proposals: Tensor, objectness: Tensor, image_shapes: list[Size], num_anchors_per_level: list[int]
) -> tuple[list[Tensor], list[Tensor]]:
    most = min(self.pre_nms_top_n(), max(num_anchors_per_level))
    kept_boxes, kept_scores = [], []
    for every_box, logits, size in zip(proposals, objectness.reshape(len(image_shapes), -1), image_shapes, strict=True):
        level_boxes, level_scores = [], []
        for boxes, part in zip(
            every_box.split(num_anchors_per_level), logits.split(num_anchors_per_level), strict=True
        ):
            part, order = part.topk(min(most, part.shape[0]))
            boxes, scores = box_ops.clip_boxes_to_image(boxes[order], size), part.sigmoid()
            scores = only(scores, is_large(boxes, self.min_size) & (scores >= self.score_thresh))
            level_boxes.append(F.pad(boxes, (0, 0, 0, most - order.shape[0])))
            level_scores.append(F.pad(scores, (0, most - order.shape[0]), value=-math.inf))
        scores, order = torch.stack(level_scores).sort(descending=True, stable=True)
        found = best_of_classes(
            rows_at(torch.stack(level_boxes), order), scores, self.nms_thresh, self.post_nms_top_n()
        )
        kept_boxes.append(found["boxes"])
        kept_scores.append(found["scores"])
    return kept_boxes, kept_scores


def box_detections(
    self: Any, class_logits: Tensor, box_regression: Tensor, proposals: list[Tensor], image_shapes: list[Size]
) -> tuple[list[Tensor], ...]:
    counts = [boxes.shape[0] for boxes in proposals]
    results = []
    for logits, codes, regions, size in zip(
        class_logits.split(counts), box_regression.split(counts), proposals, image_shapes, strict=True
    ):
        boxes = self.box_coder.decode_single(codes, regions).unflatten(1, (-1, 4))[:, 1:].transpose(0, 1)
        boxes, scores = box_ops.clip_boxes_to_image(boxes, size), logits.softmax(-1)[:, 1:].T
        scores, order = only(scores, (scores > self.score_thresh) & is_large(boxes, 1e-2)).sort(
            descending=True, stable=True
        )
        results.append(best_of_classes(rows_at(boxes, order), scores, self.nms_thresh, self.detections_per_img))
    return tuple([found[key] for found in results] for key in ("boxes", "scores", "labels"))


def sample_taps(start: Tensor, end: Tensor, pixels: Tensor, bins: int, ratio: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis of `roi_align`: the two pixels around each sample [box, bin, sample], each with its weight."""
    start, end, pixels = (x[:, None, None] for x in (start, end, pixels))
    step = (end - start).clamp(min=1) / bins
    place = (
        start
        + torch.arange(bins, device=start.device)[:, None] * step
        + (torch.arange(ratio, device=start.device) + 0.5) * step / ratio
    )
    is_inside = (place >= -1) & (place <= pixels)
    place = place.nan_to_num().clamp(min=0).minimum(pixels - 1)
    low = place.floor()
    return [
        (low.int(), (1 - (place - low)) * is_inside),
        ((low + 1).minimum(pixels - 1).int(), (place - low) * is_inside),
    ]


def multiscale_roi_align(
    x_filtered: list[Tensor],
    boxes: list[Tensor],
    output_size: Sequence[int],
    sampling_ratio: int,
    scales: list[float],
    mapper: Callable[[list[Tensor]], Tensor],
) -> Tensor:
    """Each box reads its own level from one table of all the levels' pixels."""
    regions = poolers._convert_to_roi_format(boxes).float()
    levels = mapper(boxes).clamp(0, len(scales) - 1)
    if sampling_ratio <= 0:
        pooled = [
            torchvision.ops.roi_align(x, regions, output_size, scale)
            for x, scale in zip(x_filtered, scales, strict=True)
        ]
        return torch.stack(pooled)[levels, torch.arange(levels.shape[0], device=levels.device)]
    table = torch.cat([x.permute(0, 2, 3, 1).flatten(0, 2) for x in x_filtered])
    ends = [0]
    for x in x_filtered:
        ends.append(ends[-1] + x.numel() // x.shape[1])

    def of_level(values: Sequence[float], dtype: torch.dtype) -> Tensor:
        return torch.stack([regions.new_full((), value, dtype=dtype) for value in values])[levels]

    height, width = (of_level([x.shape[axis] for x in x_filtered], torch.int32) for axis in (2, 3))
    first = of_level(ends[:-1], torch.int32) + regions[:, 0].int() * height * width
    left, top, right, bottom = (regions[:, 1:] * of_level(scales, torch.float32)[:, None]).unbind(1)
    total: Any = 0
    # [box, bin row, bin column, sample row, sample column, channel]
    for row, row_weight in sample_taps(top, bottom, height, output_size[0], sampling_ratio):
        line = (first[:, None, None] + row * width[:, None, None])[:, :, None, :, None]
        for column, column_weight in sample_taps(left, right, width, output_size[1], sampling_ratio):
            weight = row_weight[:, :, None, :, None] * column_weight[:, None, :, None, :]
            total = total + F.embedding(line + column[:, None, :, None, :], table) * weight[..., None]
    pooled_values: Tensor = total.mean((3, 4)).permute(0, 3, 1, 2).to(table.dtype)
    return pooled_values


def resizing_weights(first: Tensor, last: Tensor, pixels: int, source: int) -> Tensor:
    """[box, pixel, source]: the share of each line of a mask in each line of the image, once it fills its box."""
    offset = torch.arange(pixels, device=first.device) - first[:, None]
    size = (last - first + 1)[:, None]
    place = ((offset + 0.5) * (source / size.clamp(min=1)) - 0.5).clamp(0, source - 1)
    weights = (1 - (place[..., None] - torch.arange(source, device=first.device)).abs()).clamp(min=0)
    return weights * ((offset >= 0) & (offset < size))[..., None]


def paste_masks(masks: Tensor, boxes: Tensor, img_shape: Size, padding: int = 1) -> Tensor:
    masks, scale = roi_heads.expand_masks(masks, padding)
    left, top, right, bottom = roi_heads.expand_boxes(boxes, scale).long().unbind(1)
    rows = resizing_weights(top, bottom, img_shape[0], masks.shape[2]).to(masks.dtype)
    columns = resizing_weights(left, right, img_shape[1], masks.shape[3]).to(masks.dtype)
    return torch.bmm(torch.bmm(rows, masks[:, 0]), columns.mT)[:, None]


def cubic_weights(size: Any, maps: Tensor, axis: int) -> Tensor:
    """[size, source]: bicubic resizing along one axis. `interpolate` cannot be exported to a size from data."""
    source = maps.shape[axis]
    place = (torch.arange(size, device=maps.device) + 0.5) * (source / maps.new_full((), size)) - 0.5
    taps = place.floor()[:, None] + torch.arange(-1, 3, device=maps.device)
    x = (place[:, None] - taps).abs()
    weights = torch.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, ((3.75 - 0.75 * x) * x - 6) * x + 3)
    return (
        weights[..., None] * (taps.clamp(0, source - 1)[..., None] == torch.arange(source, device=maps.device))
    ).sum(1)


def find_keypoints(maps: Tensor, rois: Tensor) -> tuple[Tensor, Tensor]:
    extents = (rois[:, 2:] - rois[:, :2]).clamp(min=1)
    sizes = extents.ceil().long()

    def add_peaks(
        row: Tensor, scores: Tensor, places: Tensor, maps: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        width, height = (size.item() for size in sizes.index_select(0, row[None])[0].unbind())
        torch._check(width >= 1)
        torch._check(height >= 1)
        rows, columns = (cubic_weights(size, maps, axis) for size, axis in ((height, 2), (width, 3)))
        enlarged = (rows[None, :, :, None] * maps.index_select(0, row[None])[0, :, None]).sum(2) @ columns.T
        best_of_rows, best_columns = enlarged.max(2)
        values, best_rows = best_of_rows.max(1)
        peaks = best_rows * width + best_columns.gather(1, best_rows[:, None])[:, 0]
        return row + 1, scores.index_copy(0, row[None], values[None]), places.index_copy(0, row[None], peaks[None])

    start = sizes.new_zeros(()), maps.new_zeros(maps.shape[:2]), sizes.new_zeros(maps.shape[:2])
    _, scores, places = torch.ops.higher_order.while_loop(
        lambda row, scores, *_: row < scores.shape[0], add_peaks, start, (maps, sizes)
    )
    pixels = torch.stack([places % sizes[:, :1], places // sizes[:, :1]], -1)
    points = (pixels + 0.5) * (extents / sizes)[:, None] + rois[:, None, :2]
    return F.pad(points, (0, 1), value=1.0).float(), scores.float()


# Each function of torchvision, and its equivalent here.
EQUIVALENTS: dict[Any, Callable[..., Any]] = {
    box_ops.batched_nms: batched_nms,
    ssd.SSD.postprocess_detections: ssd_detections,
    retinanet.RetinaNet.postprocess_detections: pyramid_detections,
    fcos.FCOS.postprocess_detections: pyramid_detections,
    rpn.RegionProposalNetwork.filter_proposals: filter_proposals,
    roi_heads.RoIHeads.postprocess_detections: box_detections,
    poolers._multiscale_roi_align: multiscale_roi_align,
    roi_heads.paste_masks_in_image: paste_masks,
    roi_heads.heatmaps_to_keypoints: find_keypoints,
}
