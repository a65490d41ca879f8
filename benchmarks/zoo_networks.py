"""Small networks of every usual kind, and the data that they learn."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

import gdbench
from gdbench.data import bundled

ROWS, HELD_OUT_ROWS = 256, 400


def digits():
    """Pictures of 8 × 8 pixels, in ten classes."""
    data = bundled.digits()
    order = torch.randperm(len(data.x), generator=torch.Generator().manual_seed(0))
    x = torch.tensor(data.x, dtype=torch.float32)[order]
    return (x - x.mean()) / x.std(), torch.tensor(data.y.astype(int))[order]


def surface():
    """Friedman's first function of five of eight inputs, with noise. Its mean is far from 0."""
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(ROWS + HELD_OUT_ROWS, 8, generator=generator)
    y = 10 * torch.sin(torch.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
    y += 10 * x[:, 3] + 5 * x[:, 4] + torch.randn(len(x), generator=generator)
    return (x - 0.5) * 12**0.5, y[:, None] / 5


def kaiming(*layers):
    """The layers in sequence, with weights large enough to start above a constant's loss."""
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)


class Recurrent(nn.Module):
    """Reads its input as a sequence of `length` pieces."""

    def __init__(self, kind, length, features, outputs):
        super().__init__()
        self.length = length
        self.cell, self.head = kind(features, 16, batch_first=True), nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.cell(x.unflatten(1, (self.length, -1)))[0][:, -1])


class Transformer(nn.Module):
    """One encoder layer over its input, cut into four tokens."""

    def __init__(self, features, outputs, norm_first):
        super().__init__()
        self.embed, self.places = nn.Linear(features, 16), nn.Parameter(torch.randn(4, 16))
        self.layer = nn.TransformerEncoderLayer(
            16, 2, 32, dropout=0, batch_first=True, norm_first=norm_first
        )
        self.head = nn.Linear(16, outputs)

    def forward(self, x):
        return self.head(self.layer(self.embed(x.unflatten(1, (4, -1))) + self.places).mean(1))


def dense(widths, *between):
    """Linear layers, with one of each of `between` after all but the last."""
    layers = [nn.Linear(*widths[:2])]
    for width, following in itertools.pairwise(widths[1:]):
        layers += [make(width) if make in SIZED else make() for make in between]
        layers.append(nn.Linear(width, following))
    return layers


def convolutional(*between):
    """Two strided convolutions and a linear layer."""
    layers = [nn.Unflatten(1, (1, 8, 8))]
    for channels in (1, 8):
        layers.append(nn.Conv2d(channels, 8, 3, stride=2, padding=1))
        layers += [make(8) if make in SIZED else make() for make in between]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10))


SIZED = (nn.BatchNorm1d, nn.BatchNorm2d, nn.LayerNorm)


class Network(NamedTuple):
    """`set_aside` marks the networks that were not looked at while the rules were made."""

    name: str
    build: Callable[[], nn.Module]
    data: Callable[[], tuple[torch.Tensor, torch.Tensor]]
    set_aside: bool = False

    def problem(self):
        """The network on its training rows, scored on the others by `skill`."""
        x, y = self.data()
        held_out = x[ROWS : ROWS + HELD_OUT_ROWS], y[ROWS : ROWS + HELD_OUT_ROWS]
        loss = nn.MSELoss() if y.is_floating_point() else nn.CrossEntropyLoss()
        scores = {"validation": held_out, "metrics": {"skill": skill}}
        return gdbench.TorchModel(self.build, loss, x[:ROWS], y[:ROWS], self.name, **scores)


def skill(model, batch):
    """0 for a constant prediction and 1 for a perfect one: R², or accuracy above chance."""
    x, y = batch
    if y.is_floating_point():
        return 1 - ((model(x) - y) ** 2).mean() / y.var()
    return ((model(x).argmax(1) == y).float().mean() - 0.1) / 0.9


NETWORKS = [
    Network("dense ReLU", lambda: kaiming(*dense([64, 32, 32, 10], nn.ReLU)), digits),
    Network("dense tanh", lambda: nn.Sequential(*dense([8, 32, 1], nn.Tanh)), surface),
    Network("convolutional", lambda: convolutional(nn.ReLU), digits),
    Network(
        "BatchNorm", lambda: nn.Sequential(*dense([64, 32, 10], nn.BatchNorm1d, nn.ReLU)), digits
    ),
    Network(
        "dropout",
        lambda: nn.Sequential(*dense([8, 32, 32, 1], nn.ReLU, lambda: nn.Dropout(0.2))),
        surface,
    ),
    Network("RNN", lambda: Recurrent(nn.RNN, 4, 16, 10), digits),
    Network("transformer", lambda: Transformer(16, 10, norm_first=False), digits),
    Network("dense sigmoid", lambda: nn.Sequential(*dense([64, 32, 32, 10], nn.Sigmoid)), digits),
    Network(
        "dense GELU, LayerNorm",
        lambda: kaiming(*dense([8, 24, 24, 24, 1], nn.LayerNorm, nn.GELU)),
        surface,
        set_aside=True,
    ),
    Network(
        "convolutional, BatchNorm",
        lambda: convolutional(nn.BatchNorm2d, nn.ReLU),
        digits,
        set_aside=True,
    ),
    Network("GRU", lambda: Recurrent(nn.GRU, 4, 16, 10), digits, set_aside=True),
    Network(
        "pre-norm transformer", lambda: Transformer(2, 1, norm_first=True), surface, set_aside=True
    ),
]
