"""Programs that were written after the diagnosis, to score it on faults that it had not met."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as fn

from benchmarks.faults.data import images, table, tensors, tokens
from benchmarks.faults.networks import Cnn, mlp
from benchmarks.faults.program import program
from benchmarks.faults.sequences import Reader
from gdbench import Function, Loop, TorchModel

ADAM = {"optimizer": "adam", "lr": 0.02, "iterations": 40}


@program("wrong_gradient", optimizer="gd", lr=0.1)
def huber_with_the_squared_gradient(fixed):
    x, y, _ = table()

    def objective(w):
        error = x @ w - y
        each = np.where(abs(error) < 1, error**2 / 2, abs(error) - 0.5)
        return each.mean(), x.T @ (np.clip(error, -1, 1) if fixed else error) / 64

    return Function(objective, np.zeros(4))


@program("unsafe_arithmetic", optimizer="gd", lr=0.1)
def entropy_of_a_hard_label(fixed):
    x, _, sign = table()
    target = np.column_stack([sign, 1 - sign])

    def objective(w):
        z = x @ w
        log_q = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
        log_p = np.log(np.maximum(target, 1e-12) if fixed else target)  # the fault
        divergence = (target * (log_p - log_q)).sum(1)
        return divergence.mean(), x.T @ (np.exp(log_q) - target) / 64

    return Function(objective, np.zeros((4, 2)))


@program("unsafe_arithmetic", lr=0.1)
def standardizing_a_constant_column(fixed):
    raw, y, _ = table()
    raw[:, 1] = 3

    def train(lr, seed, iterations):
        spread = raw.std(0) + (1e-8 if fixed else 0)
        x = (raw - raw.mean(0)) / spread  # the fault
        w = np.zeros(4)
        while True:
            error = x @ w - y
            yield float(error @ error / 64)
            w -= lr * x.T @ error / 32

    return Loop(train)


@program("bad_start", optimizer="gd", lr=0.02)
def growth_curve_from_a_guess(fixed):
    time = np.linspace(0, 3, 30)

    def objective(w):
        curve = np.exp(w[0] * time + w[1])
        error = curve - np.exp(0.3 * time - 0.5)
        return np.mean(error**2), np.array([(error * curve) @ time, error @ curve]) / 15

    return Function(objective, [0.1, 0.0] if fixed else [6.0, 1.0])


@program("unsafe_arithmetic", **ADAM, batch_size=4)
def dice_of_an_empty_mask(fixed):
    def loss(z, mask):
        overlap = (z.sigmoid() * mask).sum((1, 2, 3))
        recall = overlap / (mask.sum((1, 2, 3)) + (1 if fixed else 0))  # the fault
        return fn.binary_cross_entropy_with_logits(z, mask) + (1 - recall).mean()

    x, _ = images()
    x[13] *= 0.3
    return TorchModel(lambda: nn.Conv2d(1, 1, 3, padding=1), loss, x, (x > 0.5).float())


@program("unsafe_arithmetic", **ADAM)
def focal_loss_with_a_fractional_power(fixed):
    def loss(z, y):
        log_p = z.log_softmax(1).gather(1, y[:, None])
        doubt = (1 - log_p.exp()).clamp(min=1e-6 if fixed else 0)
        return -(doubt**0.5 * log_p).mean()  # the fault

    x, labels = images()
    return TorchModel(Cnn, loss, 4 * x, labels)


@program("bad_data", **ADAM)
def corrupt_image_in_a_loader(fixed):
    x, labels = images()
    x[29, 0, 2, 3] = 1 if fixed else torch.inf
    loader = torch.utils.data.DataLoader(list(zip(x, labels, strict=True)), 16, shuffle=True)
    return TorchModel(Cnn, nn.CrossEntropyLoss(), data=loader)


@program("dead_units", {"lr": 0.02}, **ADAM | {"lr": 3})
def relus_killed_by_adam(fixed):
    def network():
        convolutions = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU()
        return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(16, 3))

    return TorchModel(network, nn.CrossEntropyLoss(), *images())


@program("vanishing_gradient", optimizer="gd", lr=0.1)
def deep_cnn_from_tiny_weights(fixed):
    class Deep(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Conv2d(n, 3, 3, padding=1) for n in (1, 3, 3, 3))
            self.head = nn.Linear(108, 3)
            for layer in self.layers:
                nn.init.normal_(layer.weight, std=0.2 if fixed else 0.005)

        def forward(self, x):
            for layer in self.layers:
                x = layer(x).tanh()
            return self.head(x.flatten(1))

    return TorchModel(Deep, nn.CrossEntropyLoss(), *images())


@program("loss_mismatch", **ADAM)
def softmax_at_the_end_of_a_gru(fixed):
    class Gru(Reader):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(8, 8, batch_first=True)

        def forward(self, x):
            z = self.head(self.gru(self.embed(x))[0])
            z = z if fixed else fn.softmax(z, dim=-1)  # the fault
            return z.transpose(1, 2)

    x, _ = tokens(length=3)
    return TorchModel(Gru, nn.CrossEntropyLoss(), x, (x > 5).long())


@program("unsafe_arithmetic", **ADAM)
def mask_by_multiplying(fixed):
    class Pooling(Reader):
        def forward(self, x):
            e, is_pad = self.embed(x), (x == 0).float()
            penalty = is_pad * (-1e9 if fixed else float("-inf"))  # the fault
            weights = (self.scores(e) + penalty[:, None]).softmax(-1)
            return self.head((e + weights @ e)[:, 0])

    x, labels = tokens()
    x[::3, 4:] = 0
    return TorchModel(Pooling, nn.CrossEntropyLoss(), x, labels)


@program("precision", {"autocast": "bfloat16"}, **ADAM, autocast="float16")
def unscaled_attention_in_half(fixed):
    class Loud(Reader):
        def forward(self, x):
            e = self.embed(x)
            scores = self.query(200 * e) @ (200 * e).mT  # the fault
            return self.head((e + scores.softmax(-1).detach() @ e)[:, 0])

    return TorchModel(Loud, nn.CrossEntropyLoss(), *tokens())


@program("exploding_gradient", optimizer="momentum", lr=0.02, iterations=40)
def linear_recurrence_that_sums(fixed):
    class Summer(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.RNNCell(1, 8, nonlinearity="relu"), nn.Linear(8, 1)
            nn.init.eye_(self.cell.weight_hh)

        def forward(self, x):
            state = None
            for column in x.unbind(1):
                state = self.cell(column[:, None], state)
            return self.head(state)

    x = tokens(length=2 if fixed else 20)[0] / 10
    return TorchModel(Summer, nn.MSELoss(), x, x.sum(1, keepdim=True))


@program("stale_gradient", lr=0.05)
def cleared_once_an_epoch(fixed):
    x, labels = images()

    def train(lr, seed, iterations):
        model = Cnn()
        optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
        while True:
            optimizer.zero_grad()
            for batch, targets in zip(x.split(8), labels.split(8), strict=True):
                if fixed:
                    optimizer.zero_grad()
                loss = fn.cross_entropy(model(batch), targets)
                loss.backward()
                optimizer.step()
                yield loss.item()

    return Loop(train)


@program("rate", {"lr": 0.05}, optimizer="momentum", lr=1.5, batch_size=16)
def residual_network_too_fast(fixed):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(mlp(4, nn.GELU) for _ in range(3))
            self.head = nn.Linear(4, 1)

        def forward(self, x):
            for block in self.blocks:
                x = x + block(fn.layer_norm(x, [4]))
            return self.head(x)

    return TorchModel(Residual, nn.MSELoss(), *tensors()[:2])
