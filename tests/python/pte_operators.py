"""One model that calls the kernels of ExecuTorch's portable library, whose files spell arguments in their own way."""

import torch
from torch import nn
from torch.nn import functional as f

from pte_models import noise

UNARY = "abs asinh atan ceil cos cosh erf exp expm1 floor isinf isnan logical_not neg reciprocal relu round sigmoid"
UNARY += " sign sin sinh tan tanh trunc"
OF_FRACTIONS = "acos asin atanh log log10 log1p log2 logit rsqrt sqrt"
BINARY = "add sub mul div eq ne ge gt le lt fmod remainder pow"
OF_TENSORS = "atan2 floor_divide logical_and logical_or logical_xor maximum minimum"
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"


def elementwise(x, p, n):
    yield from (getattr(torch, name)(x) for name in UNARY.split())
    yield from (getattr(torch, name)(p) for name in OF_FRACTIONS.split())
    yield from (getattr(torch, name)(p, other) for name in BINARY.split() for other in (x, 0.5))
    yield from (getattr(torch, name)(x, p) for name in OF_TENSORS.split())
    yield from (getattr(torch, name)(n, other) for name in BITWISE.split() for other in (n.flip(0), 1))
    yield from (torch.acosh(p + 1), ~n, 2**x, 1 - x, x.clamp(-0.5, 0.5), x.clamp(max=p), x.masked_fill(x > 0, 2))
    yield from (torch.div(x, p, rounding_mode="floor"), torch.div(n, 2, rounding_mode="trunc"), n / 2, n * 1.0)
    yield from (f.elu(x), f.gelu(x), f.gelu(x, approximate="tanh"), f.glu(x), f.hardtanh(x), f.leaky_relu(x))
    yield from (f.hardswish(x), f.hardsigmoid(x), f.hardshrink(x), torch.where(x > 0, x, p), x.add(p, alpha=2))
    yield from (x.long(), x.half(), n.bool(), n.int(), x.double())


def reductions(x, p, n):
    yield from (x.amax(1), x.amin((0, 1)), (x > 1).any(), (x > 1).any(1), (x > 1).any((0, 1)), x.argmax(), x.argmin(1))
    yield from (*x.max(1), *x.min(0, True), x.max(), x.min(), x.mean(), x.mean(1), x.sum(), n.sum(0), p.prod())
    yield from (p.prod(1), x.var(1), *torch.var_mean(x, 0, correction=0), x.cumsum(1), *x.topk(2), x.softmax(0))
    yield from (x.log_softmax(1), x.sum(1, dtype=torch.float64), torch.cdist(x, p), f.pdist(x))


def movements(x, p, n):
    yield from (torch.cat([x, p], 1), torch.stack([x, p]), x.t(), x[1], x[:, 1::2], x.narrow(1, 1, 2), x.diagonal(1))
    yield from (x[None].expand(2, -1, -1), x.repeat(1, 2), x.roll(1, 1), x.flip(1), x.tril(), x[:1].squeeze(0))
    yield from (*x.split(3, 1), *x.split([1, 3], 1), *x.unbind(0), x.unfold(1, 2, 1), x.as_strided((2, 2), (1, 3), 1))
    yield from (
        x[n[0]],
        x[:, n[1]],
        x.index_select(1, n[0]),
        x.gather(1, n),
        f.embedding(n, x),
        f.pad(x, (1, 2), value=3),
    )
    yield from (
        x.scatter(1, n[:, :1], p),
        x.scatter(1, n, 5.0),
        x.scatter_add(1, n, p),
        x.index_put((n[0, :1],), p[:1]),
    )
    yield from (x.select_scatter(p[0], 0, 1), x.slice_scatter(p[:, :2], 1, 1, 3), x.masked_scatter(x > 0, p))
    yield from (x.clone().copy_(n), x.clone().fill_(2), torch.full_like(n, 3), torch.full((2,), 1.0), torch.zeros(2))
    yield from (torch.ones(2, dtype=torch.bool), torch.arange(3), torch.arange(1, 2, 0.25), torch.scalar_tensor(2))


def layers(x, p, n):
    image, gain = (x[:, :, None, None] * p).transpose(0, 1)[None].flatten(2, 3)[:, :, :4], p[0]
    kernel = image[0, :, None, :2, :2]
    yield from (x @ p.t(), x[None] @ p.t()[None], torch.addmm(gain, x[:, :3], p, beta=2, alpha=0.5))
    yield from (f.conv2d(image, kernel, gain, 2, 1, groups=4), f.conv_transpose2d(image, kernel, stride=2))
    yield from (f.conv1d(image[:, :, 0], kernel[:, :, 0], groups=4), f.avg_pool2d(image, 2), f.max_pool2d(image, 2))
    yield from (*f.max_pool2d(image, 3, 1, 1, return_indices=True), f.adaptive_avg_pool2d(image, 3))
    yield from (f.layer_norm(x, (4,), gain, gain), f.group_norm(image, 2, gain, gain), f.instance_norm(image))
    yield from (f.batch_norm(image, gain, gain, gain, gain), f.pixel_shuffle(image, 2), f.pixel_unshuffle(image, 2))
    yield from (f.interpolate(image, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear"))
    yield f.interpolate(image, (3, 3), mode="bilinear", antialias=True)
    yield f.grid_sample(image, image[:, :, :, :2], align_corners=False)
    for mode in ("reflect", "replicate"):
        yield from (f.pad(image[0], (1, 1), mode), f.pad(image, (1, 0, 2, 1), mode), f.pad(image[None], (1,) * 6, mode))


class Operators(nn.Module):
    def forward(self, *inputs):
        return tuple(y for family in (elementwise, reductions, movements, layers) for y in family(*inputs))


INPUTS = (noise(3, 4), noise(3, 4, seed=1).sigmoid(), torch.arange(12).reshape(3, 4) * 5 // 2 % 3)
