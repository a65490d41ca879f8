"""gdbench beside the loops that people write: torch.optim, and scikit-learn's SGDRegressor."""

import numpy as np
import torch
from sklearn.linear_model import SGDRegressor

import gdbench
from benchmarks.engine import dataset
from benchmarks.measure import Result, median_time
from gdbench import words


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
        "linear, diabetes, 8 rates, 1,000 steps", "torch.optim.Adam loop", median_time(ours), peer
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
    work = f"linear, 100,000 × 20, {words.count(count, 'rate')}, 10 epochs, batch 1"
    return Result(work, "SGDRegressor", median_time(ours), peer)


def results():
    yield torch_loop()
    yield from map(single_rows, (1, 16))
