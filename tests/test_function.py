"""What is measured of a user's function: its randomness and its floor."""

import itertools
import random

import numpy as np
import pytest
from helpers import one, random_problem
from scipy import optimize

import gdbench
from gdbench.facts import Noise

X, Y = random_problem(3, rows=60)


def problem(function, start):
    return gdbench.Function(function, start).as_problem("", "auto", 0)


def on_rows(draw):
    def function(w):
        rows = draw()
        errors = X[rows] @ w - Y[rows]
        return np.mean(errors**2), 2 * X[rows].T @ errors / len(errors)

    return function


def drawing(kind, seed):
    """A way to draw a batch. A global generator is seeded at once."""
    if kind == "numpy":
        np.random.seed(seed)
        return lambda: np.random.randint(60, size=4)
    if kind == "python":
        random.seed(seed)
        return lambda: random.sample(range(60), 4)
    own = np.random.default_rng(seed) if kind == "own" else np.random.RandomState(seed)
    return lambda: own.choice(60, 4)


@pytest.mark.parametrize("kind", ["numpy", "python", "own", "legacy"])
def test_a_function_that_draws_its_batch_runs_as_the_users_loop_would(kind):
    function, w = on_rows(drawing(kind, 0)), np.zeros(3)
    for _ in range(500):
        w = w - 0.05 * function(w)[1]
    draw = drawing(kind, 0)
    given = gdbench.Function(on_rows(draw), np.zeros(3))
    table, again = (
        gdbench.sweep(problem=given, lr=0.05, iterations=500, seed=[0, 1]) for _ in "ab"
    )
    assert table.weights[0] == pytest.approx(w, rel=1e-12)
    assert table.weights[1] != pytest.approx(w)
    assert table.trial_id.tolist() == again.trial_id.tolist()
    assert list(draw()) == list(drawing(kind, 0)())


@pytest.mark.parametrize("period", [0, 2, 3, 5])
def test_randomness_that_no_seed_repeats_is_never_reused(period):
    def made():
        turns = itertools.cycle(range(period))
        if period:
            return problem(on_rows(lambda: slice(next(turns), None, period)), np.zeros(3))
        return problem(on_rows(lambda: np.random.default_rng().choice(60, 9)), np.zeros(3))

    assert made().noise(None) is Noise.LOSSES and made().digest != made().digest


def test_noise_that_begins_far_from_the_start_keeps_its_seeds():
    def kicked(w):
        return (w[0] - 50) ** 2, 2 * (w - 50) + (np.random.normal() if w[0] > 40 else 0)

    table = gdbench.sweep(problem=gdbench.Function(kicked, [0]), lr=0.1, seed=[0, 1])
    assert table.final_loss.nunique() == 2


def test_a_function_that_seeds_itself_is_not_random():
    def fixed():
        np.random.seed(1)
        return np.random.randint(60, size=9)

    assert problem(on_rows(fixed), np.zeros(3)).noise(None) is Noise.NONE


def test_the_gradient_norm_is_kept_before_clipping():
    row = one(problem=gdbench.Function(lambda w: (w @ w, 2 * w), [3, 4]), lr=0.1, clip=1)
    assert row["curve_gradient_norm"] == pytest.approx(2 * np.sqrt(row["curve_loss"]))


def poisson(sign=1):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(12, 3, 300), rng.normal(25, 4, 300)])
    y = rng.poisson(np.exp(x @ [0.08, 0.04]))
    return lambda w: (np.mean(np.exp(x @ w) - y * (x @ w)), sign * x.T @ (np.exp(x @ w) - y) / 300)


@pytest.mark.parametrize("start", [0, 1, 5])
def test_the_floor_does_not_hang_on_the_start(start):
    best = optimize.minimize(
        lambda w: poisson()(w)[0], [0.08, 0.04], method="Nelder-Mead", tol=1e-12
    )
    assert problem(poisson(), [start, start]).optimum_loss == pytest.approx(best.fun, abs=1e-8)


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("best", [0, 1])
def test_the_floor_at_kinks_moves_with_the_loss(offset, unit, best):
    def function(w):
        return unit * (abs(w - best).sum() + offset), unit * np.sign(w - best)

    floor = problem(function, [0.3, -2, 5]).optimum_loss
    assert floor / unit == pytest.approx(offset, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_the_floor_of_least_absolute_errors_is_the_linear_programs(seed):
    x, y = random_problem(seed, rows=30, features=5)
    exact = optimize.linprog(y, A_eq=x.T, b_eq=np.zeros(5), bounds=(-1, 1))
    floor = problem(lambda w: (abs(x @ w - y).sum(), x.T @ np.sign(x @ w - y)), np.zeros(5))
    assert floor.optimum_loss == pytest.approx(-exact.fun, rel=1e-7)


@pytest.mark.parametrize(
    "function",
    [
        poisson(sign=-1),
        lambda w: ((w - 1) @ (w - 1), 2 * (w - [1, 2])),
        lambda w: ((w - 1) @ (w - 1), 6 * (w - 1)),
        # Descent is stopped by the edge of the domain, short of the least loss along it.
        lambda w: (10 * w[0] + (w[1] - 5) ** 2 if w[0] > -1 else np.nan, [10, 2 * (w[1] - 5)]),
        lambda w: (w.sum(), np.ones(2)),
        lambda w: (1.0, np.zeros(2)),
        lambda w: (np.nan, w),
    ],
)
def test_no_floor_is_claimed_without_evidence(function):
    assert np.isnan(problem(function, [0.0, 0.0]).optimum_loss)


def test_a_start_that_is_not_finite_is_a_verdict():
    table = gdbench.sweep(problem=gdbench.Function(lambda w: (np.log(w[0]), 1 / w), [0.0]))
    assert set(table.outcome) == {"non_finite"}
