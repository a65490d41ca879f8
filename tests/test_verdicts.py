"""Outcomes against theory."""

import itertools

import numpy as np
import pytest
from helpers import one, random_problem, with_ones

import gdbench

BELOW, ABOVE = [1e-6, 1e-3, 0.1, 0.5, 0.9, 0.97, 0.98], [1.02, 1.03, 1.1, 2, 100, 1e6]


@pytest.mark.parametrize("seed", range(40))
def test_the_measured_edge_is_the_exact_limit_at_any_scale(seed):
    generator = np.random.default_rng(seed)
    x, y = random_problem(seed, int(generator.integers(3, 200)), int(generator.integers(1, 12)))
    x = (x + generator.integers(0, 3)) * 10 ** generator.uniform(-2, 3, x.shape[1])
    data = {"dataset": (x, y * 10 ** generator.uniform(-8, 8)), "iterations": 2000}
    for optimizer in ("gd", "momentum", "nesterov"):
        limit = one(**data, optimizer=optimizer, lr=1)["lr_limit"]
        table = gdbench.sweep(**data, optimizer=optimizer, lr=limit * np.array(BELOW + ABOVE))
        assert table.stable[: len(BELOW)].all(), table.outcome
        assert table.outcome[len(BELOW) :].isin(["diverging", "non_finite"]).all(), table.outcome


@pytest.mark.parametrize("optimizer", ["gd", "momentum", "sgd"])
def test_no_verdict_depends_on_the_targets_units(optimizer):
    x, y = random_problem(0)
    tables = [
        gdbench.sweep(dataset=(x, y * unit), optimizer=optimizer, lr=np.geomspace(1e-4, 0.2, 12))
        for unit in (2.0**-30, 1, 2.0**30)
    ]
    for table in tables[1:]:
        assert table.outcome.tolist() == tables[0].outcome.tolist()
        np.testing.assert_array_equal(table.steps_to_tol, tables[0].steps_to_tol)


def test_steps_to_each_level_against_a_loop():
    row = one(optimizer="momentum", lr=0.002, iterations=600)
    x = with_ones(np.arange(10.0))
    y, w, velocity, gaps = x @ [3, 1], np.zeros(2), 0, []
    for _ in range(601):
        gaps.append(np.mean((x @ w - y) ** 2) / y.var())
        velocity = 0.9 * velocity + x.T @ (x @ w - y) / 5
        w = w - 0.002 * velocity
    for column, level in {
        "steps_to_1e-1": 0.1,
        "steps_to_1e-3": 1e-3,
        "steps_to_tol": 1e-6,
    }.items():
        assert row[column] == np.flatnonzero(np.array(gaps) > level)[-1] + 1
    assert row["first_tol_step"] == np.argmax(np.array(gaps) <= 1e-6)


def test_each_outcome():
    noisy = {"dataset": "noisy_line", "scale": "standard"}
    assert one(**noisy, optimizer="sgd", lr=0.02, iterations=20_000)["outcome"] == "plateau"
    assert one(dataset="diabetes", optimizer="rmsprop", lr=1)["outcome"] == "oscillating"
    long = {"dataset": "noisy_line", "lr": [0.1, 0.15, 0.2, 0.3], "iterations": 30_000}
    assert "relapsed" in set(gdbench.sweep(**long, optimizer="adam").outcome)
    assert set(gdbench.sweep(**long, optimizer="amsgrad").outcome) == {"converged"}


@pytest.mark.parametrize("iterations", [700, 1000, 2000, 10_000])
@pytest.mark.parametrize("scale", ["none", "standard"])
def test_settling_into_a_cycle_is_oscillating(scale, iterations):
    rates = np.geomspace(0.2, 100, 10) * (1 if scale == "none" else 50)
    table = gdbench.sweep(
        dataset="diabetes", scale=scale, optimizer="rmsprop", lr=rates, iterations=iterations
    )
    assert set(table.outcome) == {"oscillating"}


@pytest.mark.parametrize("seed", range(8))
def test_compressed_data_bursts_when_the_rows_themselves_do(seed):
    settings = {"optimizer": "adam", "lr": np.geomspace(0.1, 3, 8), "iterations": 20_000}
    data = random_problem(seed, features=1 + seed % 3)
    shared, solo = (gdbench.sweep(dataset=data, timing=t, **settings) for t in ("shared", "solo"))
    # A burst grows out of rounding error, whose size moves its step by some percent. Now and then
    # there may be none to grow from.
    assert ((solo.outcome == "relapsed") & (shared.outcome == "relapsed")).mean() > 0.5
    assert np.nanmedian(shared.relapse_step / solo.relapse_step) == pytest.approx(1, abs=0.2)


def test_a_short_run_past_an_exact_limit_is_not_stable():
    # Started on the shallow direction, the loss falls while the steep one is still tiny.
    row = one(lr=0.0343, iterations=20, init=[3 - 0.157, 1 + 0.988])
    assert row["outcome"] == "slow" and not row["stable"]


def test_zero_over_zero_is_nan_at_the_first_step():
    x = np.column_stack([np.arange(5.0), np.zeros(5)])
    row = one(dataset=(x, np.arange(5.0)), optimizer="adagrad", lr=0.1, **{"optimizer.eps": 0})
    assert (row["outcome"], row["nan_step"]) == ("non_finite", 1)


def test_a_constant_target():
    row = one(dataset=(np.arange(5.0)[:, None], np.full(5, 7.0)), lr=0.05)
    assert row["outcome"] == "converged"


@pytest.mark.parametrize("name", ["momentum", "nesterov"])
@pytest.mark.parametrize("momentum", [0, 0.5, 0.99])
def test_exact_limits_against_the_spectral_radius(name, momentum):
    x, y = random_problem(4)
    design = with_ones(x)
    h, eye = 2 * design.T @ design / len(y) + 0.5 * np.diag([1, 1, 1, 0]), np.eye(4)
    limit = one(
        dataset=(x, y),
        optimizer=name,
        l2=0.5,
        lr=1,
        iterations=1,
        **{"optimizer.momentum": momentum},
    )["lr_limit"]

    def radius(lr):
        ahead = momentum if name == "nesterov" else 0
        keep = momentum * (momentum if name == "nesterov" else 1)
        update = np.block([[eye - lr * (1 + ahead) * h, -lr * keep * eye], [h, momentum * eye]])
        return abs(np.linalg.eigvals(update)).max()

    assert radius(limit * (1 - 1e-6)) < 1 < radius(limit * (1 + 1e-6))


@pytest.mark.parametrize("sampling", ["shuffle", "replace"])
@pytest.mark.parametrize(
    ("batch", "reduction", "l2"),
    [(1, "mean", 0), (3, "mean", 0.4), (2, "sum", 0), (2, "half_sum", 3)],
)
def test_the_mean_square_limit_against_every_batch(batch, reduction, l2, sampling):
    x, y = random_problem(6, rows=7, features=2)
    design = with_ones(x * [1, 5])
    settings = {"batch_size": batch, "sampling": sampling, "reduction": reduction, "l2": l2}
    row = one(dataset=(design[:, :2], y), lr=1e-3, iterations=1, **settings)
    factor = {"mean": 2 / batch, "sum": 2, "half_sum": 1}[reduction]
    every = (
        itertools.product(range(7), repeat=batch)
        if sampling == "replace"
        else itertools.combinations(range(7), batch)
    )
    hessians = [factor * design[list(b)].T @ design[list(b)] + np.diag([l2, l2, 0]) for b in every]

    def radius(lr):
        steps = [np.eye(3) - lr * h for h in hessians]
        return abs(np.linalg.eigvals(np.mean([np.kron(a, a) for a in steps], axis=0))).max()

    assert row["lr_limit_kind"] == "mean_square"
    assert radius(row["lr_limit"] * (1 - 1e-5)) < 1 < radius(row["lr_limit"] * (1 + 1e-5))


def test_the_mean_square_limit_against_simulation():
    x, y = random_problem(7, rows=200, features=5)
    settings = {"dataset": (x, y), "batch_size": 2, "sampling": "replace", "iterations": 3000}
    limit = one(**settings, lr=1e-3)["lr_limit"]
    table = gdbench.sweep(**settings, lr=[0.5 * limit, 2 * limit], seed=range(10))
    assert (table.stable == (table.lr < limit)).all()


def test_the_logistic_bound_is_safe():
    x, y = random_problem(8, classes=2)
    expected = 2 / (np.linalg.eigvalsh(with_ones(x).T @ with_ones(x))[-1] / (4 * len(y)))
    row = one(dataset=(x, y), lr=0.999 * expected)
    assert (row["lr_limit"], row["lr_limit_kind"]) == (pytest.approx(expected), "safe_bound")
    assert (np.diff(row["curve_loss"]) <= 1e-12).all()


def test_wide_problems_use_an_iterative_eigenvalue():
    x, y = random_problem(9, rows=300, features=600)
    expected = len(y) / np.linalg.norm(with_ones(x), 2) ** 2
    assert one(dataset=(x, y), lr=1e-3, iterations=1)["lr_limit"] == pytest.approx(
        expected, rel=1e-9
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adam"},
        {"optimizer": "momentum", "batch_size": 2},
        {"model": "mlp"},
        {"clip": 1},
        {"schedule": "cosine"},
    ],
)
def test_no_limit_is_invented(settings):
    assert np.isnan(one(lr=1e-3, iterations=5, **settings)["lr_limit"])


@pytest.mark.parametrize("scale", [1e-2, 1, 1e3])
def test_auto_rates_bracket_the_useful_range(scale):
    x, y = random_problem(10)
    table = gdbench.sweep(
        dataset=(x * scale, y * scale**2),
        optimizer=["gd", "momentum", "sgd", "adagrad", "adam"],
        intercept=False,
    )
    for name, own in table.groupby("optimizer"):
        best = own[own.stable].sort_values(["steps_to_1e-1", "gap"]).lr.iloc[0]
        assert own.lr.min() < best < own.lr.max(), name
        assert name in ("adagrad", "adam") or not own.stable.iloc[-1]
