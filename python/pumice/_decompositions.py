"""Ops that appear only under `torch.compile`, such as the fused transformer layers, in terms of ordinary ones."""

from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

KEY_PADDING_MASK = 1


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.split(width), qkv_bias.split(width), strict=True)
    q, k, v = (functional.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        # The fused op hides a key wherever the mask is not zero, whatever its dtype.
        scores = scores.masked_fill((mask[:, None, None] if mask_type == KEY_PADDING_MASK else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else None


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    qkv_weight, qkv_bias, out_weight, out_bias, use_gelu, norm_first, epsilon = rest[:7]
    norm1, norm2, linear1, linear2 = rest[7:9], rest[9:11], rest[11:13], rest[13:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, out_weight, out_bias)
        return multi_head_attention(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        hidden = functional.linear(y, *linear1)
        return functional.linear(functional.gelu(hidden) if use_gelu else hidden.relu(), *linear2)

    for step, (gain, shift) in ((attend, norm1), (feed_forward, norm2)):
        if norm_first:
            x = x + step(functional.layer_norm(x, (width,), gain, shift, epsilon))
        else:
            x = functional.layer_norm(x + step(x), (width,), gain, shift, epsilon)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: multi_head_attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: encoder_layer,
}


def replace_late_casts(graph: fx.Graph) -> None:
    """PyTorch adds these casts for a float argument that varies, after it has applied the decompositions."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.prims.convert_element_type.default):
        value, dtype = node.args
        node.target, node.args, node.kwargs = torch.ops.aten._to_copy.default, (value,), {"dtype": dtype}
