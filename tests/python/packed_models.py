"""The models behind tests/fixtures/packed. Run this to write those of a new version; old ones stay for good."""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import pumice


def waves(*shape):
    """Weights that do not depend on PyTorch's random numbers."""
    return torch.arange(torch.Size(shape).numel()).mul(1.7).sin().view(shape) / 2


class Everything(nn.Module):
    """Has each kind of node, with dynamic sizes, sizes from data, state and nested outputs."""

    def __init__(self):
        super().__init__()
        self.linear, self.conv, self.gru = nn.Linear(8, 8), nn.Conv1d(2, 2, 3, 2, 1), nn.GRU(8, 4)
        self.register_buffer("cache", torch.zeros(4, 8))
        self.register_buffer("count", torch.ones(()))
        for parameter in self.parameters():
            parameter.data = waves(*parameter.shape)

    def forward(self, x, slot):
        y = F.layer_norm(self.linear(x), [8])
        self.cache.index_copy_(0, slot, y[:1])
        self.count += 1
        _, doubled = torch.while_loop(lambda n, _: n < 3, lambda n, z: (n + 1, z * 2), (slot[0], x[0].clone()))
        boxes = torch.cat([x[:, :2], x[:, :2] + 1], 1)
        return {
            "attention": F.scaled_dot_product_attention(*[y[None, None]] * 3, is_causal=True),
            "rows": [y.log_softmax(1), y.cumsum(0), y.argmax(1), x.topk(3).values, y[slot], y.amax(1)],
            "state": (self.cache * self.count, None),
            "conv": self.conv(x.view(-1, 2, 4)),
            "resized": F.interpolate(x.T[None], scale_factor=1.5),
            "padded": F.pad(x, (1, 0), value=2.0) + torch.arange(9),
            "spectrum": torch.fft.fft(x.repeat(1, 128))[:, :130:128] / 128,
            "recurrent": self.gru(x)[0],
            "doubled": doubled,
            "positive": x[x > 0],
            "kept": torchvision.ops.nms(boxes, x[:, 7], 0.5),
            "noise": torch.rand(()),
        }


def calls_of_everything():
    """The export's example, its dynamic shapes, and the inputs of two calls."""
    calls = [(waves(5, 8), torch.tensor([1])), (waves(3, 8) * 3, torch.tensor([2]))]
    return calls[0], ({0: torch.export.Dim("rows", min=2, max=16)}, None), calls


class Rounded(nn.Module):
    """Its weights are exact as 4-bit integers and as halves."""

    def __init__(self):
        super().__init__()
        weight = ((torch.arange(64 * 64) * 7 % 16 - 8) / 8).view(64, 64)
        self.large, self.small = nn.Parameter(weight), nn.Parameter(weight[:8, :8].clone())

    def forward(self, x):
        return F.linear(x, self.large), F.linear(x[:8, :8], self.small)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with torch.no_grad():
        model = pumice.compile(Everything().eval(), *calls_of_everything()[:2], device="reference")
    model.save(folder / "everything.pumice", attachments={"labels.txt": "basalt\n\N{ROCK}\n"})
    model = pumice.compile(Rounded(), torch.eye(64), device="reference", precision="fp16", weights="int4")
    model.save(folder / "rounded.pumice")
