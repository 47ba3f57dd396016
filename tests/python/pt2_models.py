"""The tiny models behind tests/fixtures/torch, which several releases of PyTorch saved."""

import torch
from torch import nn

import pte_models
from pte_models import noise


class Recurrent(nn.Module):
    """PyTorch 2.9 and 2.11 record a wrong shape for the LSTM's final state, and for what follows from it."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, batch_first=True, bidirectional=True), nn.Linear(8, 2)

    def forward(self, x):
        y, (hidden, cell) = self.lstm(x)
        return y, hidden, cell.tanh(), self.head(torch.cat([hidden[-2], hidden[-1]], -1))


# As `pte_models.MODELS`.
MODELS = {
    "recurrent": (Recurrent, [(noise(2, 5, 3),)], None),
    **{name: pte_models.MODELS[name] for name in ("transformer", "counter", "branch")},
}


def build(name):
    return pte_models.seeded(MODELS[name][0]())
