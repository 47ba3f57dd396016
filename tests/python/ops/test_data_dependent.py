"""Sizes, branches and errors that depend on the elements of tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch import randn, tensor
from torch.export import Dim
from torchvision.ops import batched_nms, nms, ps_roi_align, ps_roi_pool, roi_align, roi_pool

import pumice
from eager import assert_matches, devices, export, models


def random_boxes(count):
    corners = torch.rand(count, 2) * 12
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * 8], 1)


SELECTIONS = {
    "nonzero": lambda x: ((x > 0).nonzero(), torch.where(x > 0)),
    "mask": lambda x: (x[x > 0] * 2, x[x[:, 0] > 0].sum(0), x.masked_select(x[0] > 0)),
    "mask of a mask": lambda x: (y := x[x > 0])[y < 1],
    "assignment": lambda x: x.index_put((x > 0,), x[x > 0].cumsum(0)),
    "unique": lambda x: x.round().unique(return_inverse=True, return_counts=True),
    "repeats": lambda x: x.repeat_interleave((x[:, 0] > 0) * 2, 0),
    "count": lambda x: torch.arange((x > 0).sum().item() + 1),
    "numbers": lambda x: (x * x.max().item() + x.argmax().item() // 2, (x > 0).sum().item()),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_selecting_some_none_and_all(name):
    others = [(-torch.rand(5, 4),), (torch.rand(9, 4) + 0.1,)]
    assert_matches(SELECTIONS[name], randn(6, 4), others=others, dynamic=[{0: Dim.AUTO}])


def test_mask_then_nms():
    def function(boxes, scores):
        sure = scores > 0.5
        boxes, scores = boxes[sure], scores[sure]
        kept = nms(boxes, scores, 0.3)
        return boxes[kept], scores[kept[:5]], kept

    boxes = random_boxes(60)
    others = [(boxes, torch.zeros(60)), (boxes, torch.eye(60)[7]), (boxes, torch.rand(60) / 2 + 0.5)]
    assert_matches(function, boxes, torch.rand(60), others=others)


def test_nms_by_class():
    assert_matches(lambda *inputs: batched_nms(*inputs, 0.2), random_boxes(40), torch.rand(40), torch.randint(3, (40,)))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 2])
def test_roi_align(sampling_ratio, aligned):
    boxes = torch.cat([torch.randint(2, (9, 1)), random_boxes(9) * 2 - 5], 1)
    boxes[0, 3:] = boxes[0, 1:3]

    def function(x, boxes):
        return roi_align(x, boxes, (3, 2), 0.5, sampling_ratio, aligned)

    assert_matches(function, randn(2, 3, 11, 13), boxes, others=[(randn(2, 3, 11, 13), boxes.flip(0))])


def test_the_other_region_ops():
    boxes = torch.cat([torch.randint(2, (9, 1)), random_boxes(9) * 2 - 5], 1)
    boxes[0, 1:] = tensor([-1, 3, 5, 99])

    def function(x, boxes):
        return [pool(x, boxes, (3, 2), 0.5) for pool in (roi_pool, ps_roi_pool, ps_roi_align)]

    assert_matches(function, randn(2, 12, 11, 13), boxes)


def test_many_filtered_pieces_are_joined_in_one_segment():
    def function(scores):
        return torch.cat([column[column > 0.5] for column in scores.T])

    model = pumice.compile(export(function, torch.rand(7, 40)), device=devices()[-1])
    assert model.summary().segments == 1
    for scores in (torch.rand(7, 40), torch.zeros(7, 40), torch.ones(7, 40)):
        torch.testing.assert_close(model(scores), function(scores))


class Tally(torch.nn.Module):
    """With `is_costly`, the bound of the product is too large to plan for."""

    def __init__(self, is_costly):
        super().__init__()
        self.is_costly = is_costly
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        rows = x[x[:, 0] > 2]
        return self.total.add_(rows.sum(0)).clone(), (rows @ rows.T).amax(1) if self.is_costly else rows.T


@pytest.mark.parametrize("is_costly", [False, True])
def test_sizes_from_data_and_state_in_a_binding(is_costly):
    module = Tally(is_costly)
    model = pumice.compile(module, (randn(9000, 2),), device=devices()[-1])
    assert model.summary().segments == 1 + is_costly
    given = pumice.DeviceTensor(model.shared_device, "float32", (9000, 2), "device")
    binding = model.bind(given)
    assert binding.outputs[1].shape == ((9000,) if is_costly else (2, 9000))
    for x in (randn(9000, 2), randn(9000, 2) * 1.2):
        given.upload(x)
        binding.run()
        for output, shape, expected in zip(binding.outputs, binding.output_shapes, module(x), strict=True):
            front = torch.from_numpy(output.host()).flatten()[: expected.numel()]
            torch.testing.assert_close(front.view(shape), expected, rtol=1e-5, atol=1e-4)
    model.reset()
    torch.testing.assert_close(model(x), Tally(is_costly)(x), rtol=1e-5, atol=1e-4)


def test_position_read_from_a_tensor():
    def function(x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start <= 6)
        y = x.clone()
        y.narrow(0, start, 2).zero_()
        return y, x[: start + 1].sum()

    assert_matches(function, randn(8), tensor(3), others=[(randn(8), tensor(0)), (randn(8), tensor(6))])
    for model in models(function, randn(8), tensor(3)):
        with pytest.raises(pumice.InvalidArgumentError):
            model(randn(8), tensor(7))


def test_cond_checks_only_the_branch_that_is_taken():
    def function(x, i):
        def inner(x, i):
            return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x.sin(), (x[i],))

        return torch.cond(i.max() < 4, inner, lambda x, i: x[:2] * 0, (x, i))

    others = [(-torch.rand(4), tensor([1, 3])), (randn(4), tensor([1, 99]))]
    assert_matches(function, torch.rand(4), tensor([0, 2]), others=others)


def test_cond_whose_branches_differ_in_size():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x[:2] + 1, lambda x: x.repeat(2), (x,)) * 2

    assert_matches(function, torch.rand(3), others=[(-torch.rand(3),)])


def test_cond_on_a_size():
    def function(x):
        return torch.cond(x.shape[0] > 4, lambda x: x + 1, lambda x: x - 1, (x,))

    assert_matches(function, randn(3), others=[(randn(6),)], dynamic=[{0: Dim("n")}])


LOOKUPS = {
    "embedding": (lambda x, i: F.embedding(i, x), -1),
    "index": (lambda x, i: x[i], -6),
    "index_select": (lambda x, i: x.index_select(1, i), -1),
    "gather": (lambda x, i: x.gather(1, i.expand(5, 2)), -1),
    "scatter": (lambda x, i: x.scatter(0, i[:, None], 1.0), -1),
    "index_put": (lambda x, i: x.index_put((i,), x[0]), -6),
    "one_hot": (lambda x, i: F.one_hot(i, 5), -1),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_raises(name):
    function, too_low = LOOKUPS[name]
    x, good = randn(5, 5), tensor([4, too_low + 1])
    for model in models(function, x, good):
        for bad in (5, too_low, 2**32):
            with pytest.raises(pumice.InvalidArgumentError, match="out of range"):
                model(x, tensor([0, bad]))
        torch.testing.assert_close(model(x, good), function(x, good))


def test_assertions_raise_their_message():
    def function(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        torch._check_tensor_all(x < 9)
        return x.log()

    for model in models(function, torch.ones(2)):
        assert model(torch.ones(2)).tolist() == [0, 0]
        with pytest.raises(pumice.InvalidArgumentError, match="x must be positive"):
            model(-torch.ones(2))
        with pytest.raises(pumice.InvalidArgumentError, match="assertion"):
            model(tensor([1.0, 9]))
