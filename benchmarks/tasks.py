"""Small training tasks with held-out data, and the plain loop that judges a rate on them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn import datasets
from torch import nn

STEPS, BATCH = 200, 32


class Task(NamedTuple):
    name: str
    build: Callable
    loss: nn.Module
    train: tuple
    held_out: tuple

    @property
    def constant_loss(self):
        """The held-out loss of the best prediction that ignores the inputs."""
        y, held = self.train[1], self.held_out[1]
        best = y.mean(0) if y.is_floating_point() else (y.bincount() / len(y)).log()
        return self.loss(best.expand(len(held), -1), held).item()


class Rows(nn.Module):
    """Reads an image as a sequence of its rows."""

    def __init__(self, recurrent):
        super().__init__()
        self.embed, self.head = nn.Linear(8, 24), nn.Linear(24, 10)
        self.position = nn.Parameter(torch.zeros(8, 24))
        self.recurrent = recurrent
        self.mix = (
            nn.GRU(24, 24, batch_first=True)
            if recurrent
            else nn.TransformerEncoderLayer(24, 2, 48, dropout=0, batch_first=True)
        )

    def forward(self, x):
        mixed = self.mix(self.embed(x.view(-1, 8, 8)) + self.position)
        return self.head(mixed[0][:, -1] if self.recurrent else mixed.mean(1))


def dense(*widths, dropout=0.0):
    layers = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [nn.ReLU(), nn.Dropout(dropout), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers[2:])


def convolutional():
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64, 10)),
    )


def split(x, y):
    x = torch.tensor((x - x.mean(0)) / x.std(0).clip(x.std(0).mean() / 10)).float()
    y = torch.tensor(y) if y.dtype.kind == "i" else torch.tensor(y / y.std()).float()[:, None]
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    train, held_out = order[len(x) // 4 :], order[: len(x) // 4]
    return (x[train], y[train]), (x[held_out], y[held_out])


def tasks():
    digits = split(*datasets.load_digits(return_X_y=True))
    cancer = split(*datasets.load_breast_cancer(return_X_y=True))
    waves = split(*datasets.make_friedman1(2000, noise=0.5, random_state=0))
    classes, numbers = nn.CrossEntropyLoss(), nn.MSELoss()
    return [
        Task("dense, digits", lambda: dense(64, 48, 48, 10), classes, *digits),
        Task("dropout, breast cancer", lambda: dense(30, 32, 2, dropout=0.3), classes, *cancer),
        Task("dense, Friedman's function", lambda: dense(10, 48, 48, 1), numbers, *waves),
        Task("BatchNorm CNN, digits", convolutional, classes, *digits),
        Task("GRU, digits", lambda: Rows(recurrent=True), classes, *digits),
        Task("transformer, digits", lambda: Rows(recurrent=False), classes, *digits),
    ]


def train(task, lr, seed, looks=1):
    """A plain Adam loop. Yields the held-out loss `looks` times, the last at its end."""
    torch.manual_seed(seed)
    model, (x, y) = task.build(), task.train
    optimizer, batches = torch.optim.Adam(model.parameters(), lr), []
    for step in range(1, STEPS + 1):
        batches = batches or list(torch.randperm(len(x)).split(BATCH))
        rows = batches.pop(0)
        optimizer.zero_grad()
        task.loss(model.train()(x[rows]), y[rows]).backward()
        optimizer.step()
        if step % (STEPS // looks) == 0:
            with torch.no_grad():
                loss = task.loss(model.eval()(task.held_out[0]), task.held_out[1]).item()
            yield loss if math.isfinite(loss) else math.inf
