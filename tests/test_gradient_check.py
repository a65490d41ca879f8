"""The check by differences finds wrong gradients, and lets sound but awkward ones pass."""

import numpy as np
import pytest

from gdbench.problems.gradient_check import check_gradient


def data(seed, columns=4):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(50, columns))
    return x, x @ rng.normal(size=columns) + rng.normal(size=50)


def squares(x, y):
    return lambda w: (np.mean((x @ w - y) ** 2), 2 * x.T @ (x @ w - y) / len(y))


def lasso(x, y):
    plain = squares(x, y)
    return lambda w: (plain(w)[0] + abs(w).sum(), plain(w)[1] + np.sign(w))


def hinge(x, y):
    signed = x * np.sign(y)[:, None]
    return lambda w: (np.maximum(1 - signed @ w, 0).mean(), -signed.T @ (signed @ w < 1) / len(y))


def absolute(x, y):
    return lambda w: (abs(x @ w - y).mean(), x.T @ np.sign(x @ w - y) / len(y))


def single(x, y):
    plain = squares(x.astype("f4"), y.astype("f4") + 100)
    return lambda w: (float(plain(w.astype("f4"))[0]), plain(w.astype("f4"))[1].astype(float))


def noisy(x, y):
    rng = np.random.default_rng(0)
    return lambda w: squares(x[rows := rng.choice(50, 8)], y[rows])(w)


def noisy_gradient(x, y):
    rng, plain = np.random.default_rng(0), squares(x, y)
    return lambda w: (plain(w)[0], plain(w)[1] + rng.normal(size=w.size))


def badly_scaled(x, y):
    signed = x * np.sign(y)[:, None] * [1e-7, 1, 1e4, 1e7]
    return lambda w: (
        np.logaddexp(0, -signed @ w).mean(),
        -signed.T @ np.exp(-np.logaddexp(0, signed @ w)) / len(y),
    )


def offset(x, y):
    plain = squares(x, y)
    return lambda w: (plain(w)[0] + 1e13, plain(w)[1])


def rippled(x, y):
    return lambda w: (w @ w + 1e-5 * np.sin(1e5 * w).sum(), 2 * w + np.cos(1e5 * w))


SOUND = [squares, lasso, hinge, absolute, single, noisy, noisy_gradient, badly_scaled, offset]


@pytest.mark.parametrize("make", [*SOUND, rippled])
def test_sound_gradients_pass(make):
    for seed in range(20):
        x, y = data(seed)
        points = [np.zeros(4), np.random.default_rng(seed).normal(size=4), np.linalg.lstsq(x, y)[0]]
        assert check_gradient(make(x, y), points) is None, seed


@pytest.mark.parametrize("factor", [-1, 0.5, 50, 1 / 50])
@pytest.mark.parametrize("make", [squares, lasso, hinge, absolute])
def test_a_constant_factor_is_measured(make, factor):
    at = make(*data(0))
    fault = check_gradient(lambda w: (at(w)[0], factor * at(w)[1]), [np.zeros(4)])
    assert fault.factor == pytest.approx(factor, rel=1e-3)


def test_a_forgotten_penalty_shows_away_from_zero():
    at = squares(*data(0))
    fault = check_gradient(lambda w: (at(w)[0] + 0.1 * w @ w, at(w)[1]), [np.zeros(4), np.ones(4)])
    assert (fault.point, fault.factor) == (1, None)


@pytest.mark.parametrize("size", [4, 300])
def test_the_wrong_weight_is_named(size):
    at, scales = squares(*data(1, size)), np.ones(size)
    scales[2] = -30
    fault = check_gradient(lambda w: (at(w)[0], scales * at(w)[1]), [np.zeros(size)])
    assert fault.weights[fault.wrong].tolist() == [2]
