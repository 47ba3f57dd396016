"""A Llama with its key-value cache in buffers, built offline with seeded weights."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.cases import Case, Cases


@dataclass(frozen=True)
class Sizes:
    """By default those of Llama 3.2 1B."""

    layers: int = 16
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    key_heads: int = 8
    vocabulary: int = 128256
    slots: int = 1024


def weight(rows: int, columns: int) -> nn.Parameter:
    """Values that int4 in groups of 32 holds exactly, so that one expected result judges it and fp16 alike."""
    steps = torch.randint(-7, 8, (rows, columns // 32, 32), dtype=torch.int8)
    steps[..., 0] = -8
    scales = torch.randn(rows, columns // 32, 1) / (4.5 * columns**0.5)
    return nn.Parameter((steps * scales).view(rows, columns), requires_grad=False)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


class Layer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, self.head = sizes.width, sizes.width // sizes.heads
        self.q, self.k, self.v, self.o = (
            weight(heads * self.head, width) for heads in (sizes.heads, sizes.key_heads, sizes.key_heads, sizes.heads)
        )
        self.gate, self.up, self.down = (
            weight(sizes.hidden, width),
            weight(sizes.hidden, width),
            weight(width, sizes.hidden),
        )
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        for name in ("keys", "values"):
            # As if a long text had gone before.
            self.register_buffer(name, torch.randn(1, sizes.key_heads, sizes.slots, self.head))

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        q, k, v = (F.linear(normed, w).unflatten(2, (-1, self.head)).transpose(1, 2) for w in (self.q, self.k, self.v))
        self.keys.index_copy_(2, positions, rotate(k, cos, sin))
        self.values.index_copy_(2, positions, v)
        mixed = F.scaled_dot_product_attention(rotate(q, cos, sin), self.keys, self.values, mask, enable_gqa=True)
        x = x + F.linear(mixed.transpose(1, 2).flatten(2), self.o)
        normed = self.mlp_norm(x)
        return x + F.linear(F.silu(F.linear(normed, self.gate)) * F.linear(normed, self.up), self.down)


class Llama(nn.Module):
    """From tokens [1, length] and their positions [length] to the logits of the next token."""

    cos: Tensor
    sin: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embedding = weight(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.width, 1e-5)
        head = sizes.width // sizes.heads
        angles = torch.outer(torch.arange(sizes.slots), 500000 ** -(torch.arange(0, head, 2) / head)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = F.embedding(tokens, self.embedding) * self.embedding.shape[1] ** 0.5
        mask = torch.arange(len(self.cos), device=x.device) <= positions[:, None]
        cos, sin = self.cos[positions], self.sin[positions]
        for layer in self.layers:
            x = layer(x, positions, mask, cos, sin)
        return F.linear(self.norm(x[:, -1]), self.embedding)


def step(length: int, position: int) -> Case:
    sizes = Sizes()
    return Case(Llama(sizes).eval(), (torch.randint(sizes.vocabulary, (1, length)), torch.arange(length) + position))


MODELS: Cases = {"llama_1b_decode": partial(step, 1, 1000), "llama_1b_prefill": partial(step, 512, 0)}
