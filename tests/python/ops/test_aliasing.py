"""In-place ops and views that share memory must act as they do in eager PyTorch."""

import pytest
import torch

from eager import assert_matches, models

VIEWS = {
    "slice": lambda x: x[:, 1:3],
    "stepped slice": lambda x: x[..., 1::2],
    "select": lambda x: x[1, :, -1],
    "permute": lambda x: x.permute(2, 0, 1),
    "slice of a reshape": lambda x: x.view(6, -1)[1:5:3, 2:],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "chunk": lambda x: x.chunk(2, 2)[1],
    "unbind": lambda x: x.unbind(1)[2],
    "unfold": lambda x: x.unfold(2, 2, 3),
    "as_strided": lambda x: x[1].as_strided((2, 3), (7, 2)),
    "empty": lambda x: x[:, 2:2],
    "reshape that aliases": lambda x: x[:, 1:3].reshape(3, 12),
    "reshape that copies": lambda x: x[:, 1:3].reshape(36),
    "flatten that copies": lambda x: x.transpose(0, 1).flatten(0, 1),
    "contiguous that aliases": lambda x: x[1].contiguous(),
    "contiguous that copies": lambda x: x.transpose(1, 2).contiguous(),
    "to that aliases": lambda x: x.to(torch.float32),
    "to that copies": lambda x: x.to(torch.float32, copy=True),
    "to float64": lambda x: x.double(),
    "clone": lambda x: x.clone(),
    "detach": lambda x: x.detach(),
    "dropout": lambda x: torch.dropout(x, 0.5, False),
    "ravel that aliases": lambda x: x[1].ravel(),
    "ravel that copies": lambda x: x[:, 0, 0].ravel(),
    "flatten of evenly spaced elements": lambda x: x[..., ::2].flatten(),
    "einsum that permutes": lambda x: torch.einsum("i...k->k...i", x),
    "einsum of a diagonal": lambda x: torch.einsum("iij->ji", x[:, 1:]),
    "einsum that sums": lambda x: torch.einsum("ijk->ik", x[:, :1]),
    "cartesian_prod of one": lambda x: torch.cartesian_prod(x[0, :, 1]),
    "cartesian_prod of two": lambda x: torch.cartesian_prod(x[0, 0], x[1, 0]),
    "advanced index": lambda x: x[[0, 2]],
}


@pytest.mark.parametrize("name", VIEWS)
def test_writes_pass_between_a_view_and_its_base(name):
    def function(x):
        base = x + 1
        sibling = base.flatten()[5:]
        view = VIEWS[name](base)
        view.mul_(2)
        before = base.clone()
        base.sub_(3)
        return before, base, view + 0, sibling + 0

    assert_matches(function, torch.randn(3, 4, 6), rtol=1e-6, atol=1e-6)


def test_reshape_copies_where_a_size_depends_on_data():
    def function(x):
        y = x[x[:, 0] > 0]
        y.t().reshape(-1).add_(1)
        y.t().contiguous().add_(2)
        y.reshape(-1).add_(4)
        return y

    assert_matches(function, torch.tensor([[1.0, 2], [-1, 3], [4, 5], [6, 7]]))


@pytest.mark.parametrize("decompose", [False, True])
def test_assignment_by_index(decompose):
    def function(x, rows, columns):
        y = x.clone()
        y[0] = 7
        y[:, 1:3] += y[:, 2:4].clone()
        y[rows, :, columns] = x[0, :, 0]
        y[:, rows] *= 2
        y[y > 1] = -1
        y.index_put_((rows[[0, 0, 1]],), x, accumulate=True)
        return y

    assert_matches(function, torch.randn(3, 4, 5), torch.tensor([2, -3]), torch.tensor([4, 1]), decompose=decompose)


def test_in_place_ops_keep_the_dtype_of_their_target():
    def function(small, large, mask):
        small, mask = small.clone(), mask.clone()
        small += large
        mask &= large > 0
        return small, mask, small.half().mul_(large.float()), small.clone().copy_(large[:1] * 1.5)

    assert_matches(function, torch.tensor([1, 2, 100], dtype=torch.int8), torch.tensor([5, -7, 100]), torch.ones(3) > 0)


def test_in_place_changes_of_shape():
    def function(x):
        y = x * 2
        row = y[0]
        y.t_().unsqueeze_(0).add_(1)
        return y, row + 0

    assert_matches(function, torch.randn(2, 3))


def test_writes_through_a_view_of_another_dtype():
    def function(x):
        y = x * 2
        y.view(torch.int32)[0].bitwise_and_(0x7FFFFFFF)
        y.view(torch.uint8)[1, 3::4] ^= 0x80
        y.view(torch.int64)[2] = 0
        return y

    assert_matches(function, torch.randn(4, 2))


def test_out_arguments():
    def function(x):
        y = torch.zeros(2, 3)
        torch.add(x, 1, out=y[1])
        torch.cumsum(x, 0, out=y[0])
        return y

    assert_matches(function, torch.randn(3))


def test_a_changed_input_is_seen_by_the_model_but_not_by_the_caller():
    x = torch.tensor([-1.0, 2.0])
    for model in models(lambda x: (x.relu_() * 2, x + 1), x):
        assert [y.tolist() for y in model(x)] == [[0, 4], [1, 3]]
        assert x.tolist() == [-1, 2]
