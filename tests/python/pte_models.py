"""The tiny models behind tests/fixtures/executorch. Their weights and inputs are the same in every torch release."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape).astype(np.float32))


def seeded(model):
    for seed, (name, tensor) in enumerate(model.state_dict().items()):
        if tensor.is_floating_point() and "cache" not in name:
            values = 0.4 * noise(*tensor.shape, seed=seed)
            tensor.copy_(values.abs() + 0.5 if name.endswith("running_var") else values)
    return model.eval().requires_grad_(False)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1))
        self.head = nn.Linear(16, 5)

    def forward(self, x):
        x = self.stem(x)
        x = torch.cat([(x + self.block(x)).relu(), functional.avg_pool2d(x, 3, 1, 1)], 1)
        return self.head(functional.interpolate(x, scale_factor=2.0).mean((2, 3)))


class Transformer(nn.Module):
    """ExecuTorch's Vulkan backend takes only parts of it, and leaves CPU ops between them."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.project, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, tokens):
        x = self.table(tokens)
        parts = self.project(self.norm(x)).split(16, -1)
        q, k, v = (part.unflatten(-1, (2, 8)).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(q, k, v, (tokens != 3)[:, None, None, :])
        y = y + functional.scaled_dot_product_attention(k, v, q, is_causal=True)
        x = x + functional.gelu(self.out(y.transpose(1, 2).flatten(2)))
        return x.cumsum(1).softmax(-1), x.argmax(-1)


class Pair(nn.Module):
    """The file does not say that the first sizes of its inputs are one and the same."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 6)

    def forward(self, x, y):
        return (self.layer(x) * y).reshape(-1, 3).tanh()


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("cache", torch.zeros(2, 4))

    def forward(self, x):
        self.cache.add_(self.layer(x).tanh())
        return self.cache * 2 + x


class Branch(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin() + 1, lambda x: x * 3, (x,)).exp()


class Rows(nn.Module):
    def forward(self, x, y):
        return torch._higher_order_ops.map(lambda row, y: row.sin() * y, x, y) + 1


class Nested(nn.Module):
    """Takes a channels-last image, None and numbers, and gives a dict."""

    def forward(self, image, nothing, gain, repeats):
        return {"image": image.relu() * gain, "nothing": nothing, "sums": image.sum((2, 3)).repeat(repeats, 1)}


class Derived(nn.Module):
    def forward(self, x, y):
        return x.sin() + y[1:]


def tokens(length):
    return (torch.arange(2 * length).reshape(2, length) * 7 + 1) % 11


# For each name: the class, the inputs of successive runs (the export sees the first), and the dynamic axis, if any.
MODELS = {
    "convolutional": (Convolutional, [(noise(1, 3, 8, 8),)], None),
    "transformer": (Transformer, [(tokens(6),), (tokens(3),), (tokens(12),)], 1),
    "static_transformer": (Transformer, [(tokens(6),)], None),
    "pair": (Pair, [(noise(n, 4), noise(n, 6)) for n in (5, 2, 12)], 0),
    "counter": (Counter, [(noise(2, 4, seed=seed),) for seed in range(3)], None),
    "branch": (Branch, [(noise(5).abs(),), (-noise(5).abs(),)], None),
    "rows": (Rows, [(noise(3, 4), noise(4, seed=1))], None),
    "nested": (Nested, [(noise(1, 3, 4, 5).contiguous(memory_format=torch.channels_last), None, 2.5, 2)], None),
    "derived": (Derived, [(noise(n, 3), noise(n + 1, 3)) for n in (4, 7)], 0),
}
LARGEST_SIZE = 12


def build(name):
    return seeded(MODELS[name][0]())


class Step(nn.Module):
    """Calls `step(self, x)`, and has these buffers."""

    def __init__(self, step, **buffers):
        super().__init__()
        self.step = step
        for name, value in buffers.items():
            self.register_buffer(name, value.clone())

    def forward(self, x):
        return self.step(self, x)


# Methods over one buffer.
SHARING = {
    "write": lambda m, x: m.cache.copy_(x) + 1,
    "add": lambda m, x: m.cache.add_(x) * 2,
    "read": lambda m, x: m.cache * x,
}


def sharing_programs(*names):
    return {name: torch.export.export(Step(SHARING[name], cache=torch.zeros(2)), (noise(2),)) for name in names}


def crossed(m, x):
    a, b = m.b + x, m.a * 0.5
    m.a.copy_(a)
    m.b.copy_(b)
    return a - b


def crossed_by_shape(m, x):
    a, b = m.b + x, (m.a * 0.5).sum(0, keepdim=True)
    m.a.copy_(a)
    m.b.copy_(b)
    return a - b


def feeding(step):
    """A module whose two buffers feed each other by one of the steps above."""
    return Step(step, a=torch.zeros(4, 8), b=torch.zeros(4 if step is crossed else 1, 8))


def feeding_program(step):
    return torch.export.export(feeding(step), (noise(4, 8),))
