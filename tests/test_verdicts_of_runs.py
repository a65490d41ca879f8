"""Verdicts on real runs of networks and functions, against facts that the judge does not see."""

import runpy

import numpy as np
import pytest
from helpers import CASES, one

import gdbench

WIDTH = 1000


def catapult():
    """Lewkowycz et al. (2020): f = u·v / √n and a loss of f² / 2. Also the start's sharpness."""

    def loss_and_gradient(w):
        f = w[0] @ w[1] / WIDTH**0.5
        return f * f / 2, f * w[::-1] / WIDTH**0.5

    starts = (np.random.default_rng(seed).standard_normal((2, WIDTH)) for seed in range(100))
    start = next(w for w in starts if loss_and_gradient(w)[0] > 1.5**2 / 2)
    return gdbench.Function(loss_and_gradient, start), (start**2).sum() / WIDTH


def test_a_catapult_is_stable_up_to_twice_the_quadratic_limit():
    problem, sharpness = catapult()
    rates = np.array([1.9, 3, 3.9, 4.1]) / sharpness
    table = gdbench.sweep(problem=problem, optimizer="gd", lr=rates, iterations=300)
    assert table.outcome.tolist() == ["converged"] * 3 + ["non_finite"]
    assert table.stable.tolist() == [True, True, True, False]
    rises = (table.peak_loss / table.start_loss).tolist()
    assert rises[0] == 1 and 30 < rises[1] < rises[2] < 1000


def test_a_constant_added_to_a_function_changes_no_verdict():
    def stable(unit, added):
        problem = gdbench.Function(
            lambda w: (unit * abs(w - 1).sum() + added, unit * np.sign(w - 1)), [0.13, -0.41, 3.37]
        )
        rates = np.geomspace(1e-3, 30, 12) / unit
        return gdbench.sweep(problem=problem, lr=rates, iterations=200).stable.tolist()

    plain = stable(1, 0)
    assert plain[0] and not plain[-1]
    assert plain == stable(1, 100) == stable(1, -100) == stable(2.0**20, 0)


def test_a_loss_of_1e13_is_not_convergence():
    problem = runpy.run_path(str(CASES / "faults" / "huge_start.py"))["problem"]
    table = gdbench.sweep(problem=problem, lr=np.geomspace(1e-22, 1e-4, 10), iterations=50)
    assert table.final_loss.min() > -6
    assert "converged" not in set(table.outcome) and table.steps_to_tol.isna().all()


def test_a_function_that_starts_near_its_optimum_does_not_overshoot():
    problem = gdbench.Function(lambda w: (((w - 1) ** 2).sum(), 2 * (w - 1)), [1.0001, 0.9999])
    row = one(problem=problem, optimizer="adam", lr=0.01, iterations=400)
    assert row["peak_loss"] > 1000 * row["start_loss"] and row["stable"]


def test_a_function_thrown_to_where_it_is_flat_has_collapsed():
    def well(w):
        depth = max(1 - w @ w, 0)
        return -(depth**2), 4 * depth * w

    table = gdbench.sweep(problem=gdbench.Function(well, [0.5]), lr=[0.1, 5], iterations=100)
    assert table.stable.tolist() == [True, False] and table.outcome[1] == "collapsed"
    assert table.curve_gradient_norm[1][[0, -1]].tolist() == [1.5, 0]


def test_adam_is_not_stable_where_it_comes_back_from_1e13():
    table = gdbench.sweep(dataset="diabetes", optimizer="adam", lr=[0.1, 1e4], iterations=1000)
    assert table.peak_loss[1] > 1e13 and table.final_loss[1] < table.start_loss[1]
    assert table.stable[0] and table.unstable_because[1] == "overshoot"


def test_a_run_that_bounces_far_above_its_start_is_not_slow():
    table = gdbench.sweep(dataset="breast_cancer", lr=np.geomspace(5e-4, 1e-2, 8), iterations=200)
    thrown = table[table.final_loss > 2 * table.start_loss]
    assert len(thrown) and set(thrown.unstable_because) == {"outcome"}


@pytest.mark.parametrize("batch", [{}, {"batch_size": 32}], ids=["full batch", "noisy"])
def test_a_built_in_network_is_stable_where_it_classifies_unseen_digits(batch):
    table = gdbench.sweep(
        dataset="digits",
        model="mlp",
        optimizer="momentum",
        lr=np.geomspace(1e-4, 1, 8),
        iterations=150,
        validation=0.8,
        **{"model.activation": "relu", "model.hidden": [16]},
        **batch,
    )
    accuracy = table.validation_accuracy.fillna(0)
    good, dead = table[accuracy > 0.7], table[(accuracy < 0.15) & (table.lr > 0.01)]
    assert len(good) and good.stable.all()
    assert "collapsed" in set(dead.outcome) and not dead.stable.any()
    assert all(len(row.curve_gradient_norm) == len(row.curve_steps) for row in table.itertuples())
