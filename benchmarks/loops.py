"""gdbench beside the loops that people write: torch.optim, and scikit-learn's SGDRegressor."""

import numpy as np
import torch
from sklearn.linear_model import SGDRegressor

import gdbench
from benchmarks.engine import dataset
from benchmarks.measure import Result, median_time, timed


def train(module, loss, x, y, lr, steps):
    optimizer = torch.optim.Adam(module.parameters(), lr=lr)
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss(module(x), y)
        value.backward()
        optimizer.step()
        value.item()
    return loss(module(x), y).item()


def torch_loop():
    x, y = dataset("linear", "diabetes")
    rates = np.geomspace(1e-3, 1e-1, 8)

    def theirs(lr):
        module = torch.nn.Linear(10, 1, dtype=torch.float64)
        for parameter in module.parameters():
            torch.nn.init.zeros_(parameter)
        return train(
            module, torch.nn.MSELoss(), torch.tensor(x), torch.tensor(y)[:, None], lr, 1000
        )

    def ours(_):
        return gdbench.sweep(dataset=(x.copy(), y), optimizer="adam", lr=rates).final_loss

    np.testing.assert_allclose(ours(0), list(map(theirs, rates)), rtol=1e-8)
    peer = median_time(lambda _: list(map(theirs, rates)))
    return Result(
        "linear, diabetes, 8 rates, 1,000 steps",
        "torch.optim.Adam loop",
        median_time(ours),
        peer,
        "2×",
    )


def single_rows(count):
    x, y = dataset("linear", (100_000, 20))
    rates = np.geomspace(1e-4, 1e-3, count)

    def theirs(lr):
        options = {
            "penalty": None,
            "learning_rate": "constant",
            "eta0": lr,
            "max_iter": 10,
            "tol": None,
        }
        return np.mean((SGDRegressor(**options).fit(x, y).predict(x) - y) ** 2) / 2

    def ours(_):
        return gdbench.sweep(
            dataset=(x.copy(), y), optimizer="sgd", reduction="half_mean", lr=rates, epochs=10
        ).final_loss

    np.testing.assert_allclose(ours(0), list(map(theirs, rates)), rtol=0.03)
    peer = median_time(lambda _: list(map(theirs, rates)))
    work = f"linear, 100,000 × 20, {count} rate{'s' * (count > 1)}, 10 epochs, batch 1"
    return Result(work, "SGDRegressor", median_time(ours), peer, "2×")


def users_module(width, steps):
    x, y = dataset("mlp", "digits")
    x, y, loss = torch.tensor(x).float(), torch.tensor(y).long(), torch.nn.CrossEntropyLoss()
    rates = [1e-4, 2e-4, 4e-4, 1e-3]

    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(
            torch.nn.Linear(64, width), torch.nn.Tanh(), torch.nn.Linear(width, 10)
        )

    def ours():
        return gdbench.sweep(
            problem=gdbench.TorchModel(build(), loss, x, y),
            optimizer="adam",
            lr=rates,
            iterations=steps,
        ).final_loss

    def theirs():
        return [train(build(), loss, x, y, lr, steps) for lr in rates]

    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    times = np.median([[timed(ours)[0], timed(theirs)[0]] for _ in range(3)], axis=0)
    return Result(
        f"a 64-{width}-10 torch module, 4 rates, {steps} steps",
        "plain training loop",
        *times,
        "0.91×",
    )


def results():
    yield torch_loop()
    yield from map(single_rows, (1, 16))
    yield users_module(32, 500)
    yield users_module(256, 200)
