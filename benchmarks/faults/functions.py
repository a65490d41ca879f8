"""NumPy programs that the diagnosis was developed on."""

import numpy as np

from benchmarks.faults.data import table
from benchmarks.faults.program import program
from gdbench import Function, Loop


@program("wrong_gradient", optimizer="gd", lr=0.1)
def gradient_of_the_sum(fixed):
    x, y, _ = table()

    def objective(w):
        error = x @ w - y
        return np.mean(error**2), 2 * x.T @ error / (len(y) if fixed else 1)

    return Function(objective, np.zeros(4))


@program("wrong_gradient", optimizer="gd", lr=0.1)
def forgotten_penalty(fixed):
    x, y, _ = table()

    def objective(w):
        error = x @ w - y
        return np.mean(error**2) + 0.1 * w @ w, x.T @ error / 32 + (0.2 * w if fixed else 0)

    return Function(objective, np.zeros(4))


@program("wrong_gradient", optimizer="gd", lr=0.1)
def backprop_without_the_slope(fixed):
    x, y, _ = table()

    def objective(w):
        first, second = w[:32].reshape(4, 8), w[32:]
        hidden = np.maximum(x @ first, 0)
        error = (hidden @ second - y) / 64
        back = np.outer(error, second) * (hidden > 0 if fixed else 1)
        return 32 * error @ error, np.append(x.T @ back, hidden.T @ error)

    return Function(objective, 0.3 * np.random.default_rng(0).normal(size=40))


@program("unsafe_arithmetic", optimizer="gd", lr=0.001)
def softmax_without_the_shift(fixed):
    x, _, sign = table()
    x, onehot = 400 * x, np.eye(2)[sign.astype(int)]

    def objective(w):
        z = x @ w
        z = z - z.max(1, keepdims=True) if fixed else z
        e = np.exp(z)  # the fault
        p = e / e.sum(1, keepdims=True)
        return np.mean(np.log(e.sum(1)) - (z * onehot).sum(1)), x.T @ (p - onehot) / 64

    return Function(objective, np.eye(4, 2))


@program("unsafe_arithmetic", optimizer="gd", lr=0.1)
def distance_to_itself(fixed):
    x, _, _ = table()

    def objective(w):
        with np.errstate(all="ignore"):
            harmless = np.log(x[:, 0])
        weight = np.where(x[:, 0] > 1, harmless, 1)
        apart = np.sqrt(((w - x) ** 2).sum(1) + (1e-9 if fixed else 0))
        toward = (w - x) / apart[:, None]  # the fault
        return np.mean(weight * apart), weight @ toward / 64

    return Function(objective, x[3])


@program("bad_data", optimizer="gd", lr=0.1)
def missing_value(fixed):
    x, y, _ = table()
    x[17, 2] = 0 if fixed else np.nan
    return Function(lambda w: (np.mean((x @ w - y) ** 2), x.T @ (x @ w - y) / 32), np.zeros(4))


@program("bad_start", optimizer="gd", lr=0.05)
def overflowing_start(fixed):
    x, y, _ = table()
    counts = np.exp(0.3 * y).round()

    def objective(w):
        rate = np.exp(x @ w)
        return np.mean(rate - counts * (x @ w)), x.T @ (rate - counts) / 64

    return Function(objective, np.full(4, 0.0 if fixed else 300.0))


@program("rate", {"lr": 0.05}, optimizer="gd", lr=3)
def poisson_too_fast(fixed):
    return overflowing_start.make(True)


@program("unsafe_arithmetic", lr=2, iterations=100)
def logistic_loop(fixed):
    x, _, sign = table()
    x[0], sign[0] = [8, 0, -8, -8], 1

    def train(lr, seed, iterations):
        w = np.zeros(4)
        for _ in range(iterations + 1):
            p = 1 / (1 + np.exp(-x @ w))
            q = np.clip(p, 1e-12, 1 - 1e-12) if fixed else p
            cost = -np.mean(sign * np.log(q) + (1 - sign) * np.log(1 - q))  # the fault
            w -= lr * x.T @ (p - sign) / 64
            yield cost

    return Loop(train)
