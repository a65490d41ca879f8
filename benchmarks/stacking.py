"""A sweep of many rates on a PyTorch model, beside a plain loop that runs them in turn.

Both get the same batches and cores. gdbench's time is that of a whole warm `sweep` call.
"""

import copy
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

import gdbench
from benchmarks.measure import Result, median_time
from gdbench.engines.lanes import sampler

BATCHES, CHECKED_STEPS, RATES = 20, 5, np.geomspace(1e-4, 1e-2, 32)


class Task(NamedTuple):
    name: str
    build: Callable[[], nn.Module]
    inputs: tuple[int, ...]
    steps: int
    has_tokens: bool = False
    as_tensors: bool = False


def dense(*widths):
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def convolutional(side, channels, normalized=False):
    def block(inputs, outputs):
        norm = nn.BatchNorm2d(outputs) if normalized else nn.Identity()
        return nn.Conv2d(inputs, outputs, 3, padding=1), norm, nn.ReLU()

    features = 2 * channels * (side // 2) ** 2
    return nn.Sequential(
        *block(1, channels),
        nn.MaxPool2d(2),
        *block(channels, 2 * channels),
        nn.Flatten(),
        nn.Linear(features, 10),
    )


class Transformer(nn.Module):
    def __init__(self, width, layers):
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True)
        self.embed, self.head = nn.Embedding(50, width), nn.Linear(width, 10)
        self.encoder = nn.TransformerEncoder(layer, layers)

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, batch_first=True), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


TASKS = [
    Task("dense 16-32-32-10", lambda: dense(16, 32, 32, 10), (32, 16), 300),
    Task("dense 64-128-128-10", lambda: dense(64, 128, 128, 10), (64, 64), 200),
    Task("CNN on 8 × 8 images", lambda: convolutional(8, 8), (32, 1, 8, 8), 150),
    Task("transformer of width 32", lambda: Transformer(32, 2), (8, 16), 100, True),
    Task("dense 784-256-256-10", lambda: dense(784, 256, 256, 10), (128, 784), 60),
    Task("LSTM of width 32", Recurrent, (32, 16, 8), 100),
    Task("dense 30-48-10", lambda: dense(30, 48, 10), (100, 30), 200),
    Task("BatchNorm CNN on 12 × 12", lambda: convolutional(12, 4, True), (16, 1, 12, 12), 100),
    Task("dense 100-100-100-10", lambda: dense(100, 100, 100, 10), (64, 100), 150, as_tensors=True),
    Task("CNN on 28 × 28 images", lambda: convolutional(28, 16), (64, 1, 28, 28), 50),
    Task("transformer of width 128", lambda: Transformer(128, 4), (16, 32), 40, True),
]


def plain_loop(model, batches, lr, steps):
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for x, y in itertools.islice(itertools.cycle(batches), steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def compare(task):
    torch.manual_seed(0)
    model, shape = task.build(), (BATCHES, *task.inputs)
    x = torch.randint(50, shape) if task.has_tokens else torch.randn(shape)
    y = torch.randint(10, shape[:2])
    batches = list(zip(x, y, strict=True))
    data, settings = {"data": batches}, {"optimizer": "adam", "lr": RATES}
    if task.as_tensors:
        data, settings["batch_size"] = {"x": x.flatten(0, 1), "y": y.flatten()}, shape[1]
        drawn = itertools.islice(sampler.batches(y.numel(), shape[1], "shuffle", 0), task.steps)
        batches = [(data["x"][rows], data["y"][rows]) for rows in drawn]

    def ours(steps):
        problem = gdbench.TorchModel(model, nn.CrossEntropyLoss(), **data)
        return gdbench.sweep(problem=problem, iterations=steps, **settings)

    def theirs(rates, steps):
        return [plain_loop(copy.deepcopy(model), batches, lr, steps) for lr in rates]

    found, (weights,) = ours(CHECKED_STEPS).weights[0], theirs(RATES[:1], CHECKED_STEPS)
    if len(found):
        assert np.median(abs(found - weights.numpy())) < 1e-6
    batch = f"batch {shape[1]}" + (" of tensors" if task.as_tensors else "")
    return Result(
        f"{task.name}, {batch}, 32 rates, {task.steps} steps",
        "torch.optim.Adam loop",
        median_time(lambda _: ours(task.steps)),
        median_time(lambda _: theirs(RATES, task.steps)),
    )


def results():
    return map(compare, TASKS)
