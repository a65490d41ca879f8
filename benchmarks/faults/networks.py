"""Dense and convolutional PyTorch programs that the diagnosis was developed on."""

import torch
from torch import nn
from torch.nn import functional as fn

from benchmarks.faults.data import images, tensors
from benchmarks.faults.program import program
from gdbench import Loop, TorchModel

ADAM = {"optimizer": "adam", "lr": 0.01}


def mlp(outputs=1, activation=nn.ReLU, depth=1, width=12):
    layers = [nn.Linear(4, width), activation()]
    for _ in range(depth - 1):
        layers += [nn.Linear(width, width), activation()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(1, 4, 3), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(fn.relu(self.conv(x)).flatten(1))


@program("unsafe_arithmetic", **ADAM)
def root_behind_where(fixed):
    def loss(output, y):
        inside = output.clamp(min=1e-6) if fixed else output
        rooted = torch.where(output > 0, inside.sqrt(), output)  # the fault
        return fn.mse_loss(rooted, y)

    return TorchModel(mlp, loss, *tensors()[:2])


@program("unsafe_arithmetic", **ADAM, batch_size=8)
def blank_image(fixed):
    class Normalized(Cnn):
        def forward(self, x):
            spread = x.std((1, 2, 3), keepdim=True) + (1e-6 if fixed else 0)
            scaled = (x - x.mean((1, 2, 3), keepdim=True)) / spread  # the fault
            return super().forward(scaled)

    x, labels = images()
    x[20] = 0
    return TorchModel(Normalized, nn.CrossEntropyLoss(), x, labels)


@program("bad_data", **ADAM, batch_size=16)
def infinite_target(fixed):
    x, y, _ = tensors()
    y[[9, 40]] = 0 if fixed else -torch.inf
    return TorchModel(mlp, nn.MSELoss(), x, y)


@program("bad_data", **ADAM, batch_size=16)
def label_out_of_range(fixed):
    x, labels = images()
    labels[31] = 1 if fixed else 3
    return TorchModel(Cnn, nn.CrossEntropyLoss(), x, labels)


@program("bad_data", {"sampling": "drop_last"}, **ADAM, batch_size=21)
def batch_of_one(fixed):
    def network():
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    return TorchModel(network, nn.MSELoss(), *tensors()[:2])


@program("precision", {"dtype": "float32"}, optimizer="gd", lr=0.01, dtype="float16")
def squares_in_half(fixed):
    def loss(output, y):
        return ((300 * (output - y)) ** 2).mean() / 9e4  # the fault

    return TorchModel(mlp, loss, *tensors()[:2])


@program("dead_units", **ADAM)
def negative_biases(fixed):
    class Biased(Cnn):
        def __init__(self):
            super().__init__()
            nn.init.constant_(self.conv.bias, 0 if fixed else -3)

    return TorchModel(Biased, nn.CrossEntropyLoss(), *images())


@program("dead_units", optimizer="gd", lr=0.05)
def saturated_by_raw_inputs(fixed):
    x, y, _ = tensors()
    x = x if fixed else 1000 + 100 * x
    return TorchModel(lambda: mlp(activation=nn.Tanh), nn.MSELoss(), x, y)


@program("vanishing_gradient", optimizer="gd", lr=0.3)
def deep_sigmoids(fixed):
    x, _, labels = tensors()
    depth = 1 if fixed else 7
    return TorchModel(lambda: mlp(2, nn.Sigmoid, depth), nn.CrossEntropyLoss(), x, labels)


@program("exploding_gradient", optimizer="gd", lr=0.01)
def deep_with_unit_weights(fixed):
    def network():
        layers = mlp(depth=7)
        for layer in layers[::2]:
            nn.init.normal_(layer.weight, std=0.35 if fixed else 1)
        return layers

    return TorchModel(network, nn.MSELoss(), *tensors()[:2])


@program("loss_mismatch", **ADAM)
def sigmoid_twice(fixed):
    def loss(output, y):
        p = output if fixed else torch.sigmoid(output)  # the fault
        return fn.binary_cross_entropy_with_logits(p.squeeze(1), y)

    x, _, labels = tensors()
    return TorchModel(mlp, loss, x, labels.float())


@program("loss_mismatch", **ADAM)
def logits_into_nll(fixed):
    return TorchModel(Cnn, fn.cross_entropy if fixed else fn.nll_loss, *images())


@program("rate", {"lr": 0.03}, optimizer="gd", lr=2)
def sound_and_too_fast(fixed):
    return TorchModel(lambda: mlp(depth=3, activation=nn.ELU), nn.MSELoss(), *tensors()[:2])


@program("stale_gradient", lr=0.02)
def never_cleared(fixed):
    x, y, _ = tensors()

    def train(lr, seed, iterations):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr)
        for step in range(iterations + 1):
            loss = fn.mse_loss(model(x), y)
            loss.backward()
            if step % 2:
                optimizer.step()
                if fixed:
                    optimizer.zero_grad()
            yield loss.item()

    return Loop(train)


@program("bad_data", lr=0.01)
def nan_in_a_loader(fixed):
    x, y, _ = tensors()
    x[50, 1] = 0 if fixed else torch.nan

    def train(lr, seed, iterations):
        model = mlp()
        optimizer = torch.optim.Adam(model.parameters(), lr)
        for _ in range(iterations):
            for features, targets in zip(x.split(16), y.split(16), strict=True):
                optimizer.zero_grad()
                loss = fn.mse_loss(model(features), targets)
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                yield loss.item()

    return Loop(train)
