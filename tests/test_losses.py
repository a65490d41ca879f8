"""Each loss, and the reference solver, against plain NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
from helpers import one, random_problem, with_ones
from scipy import optimize, special

import gdbench
from gdbench.data.dataset import Dataset, numbered
from gdbench.errors import InputError
from gdbench.models.losses import LOSSES
from gdbench.models.outputs import loss_and_slopes
from gdbench.problems.builtin.design import Design
from gdbench.problems.builtin.supervised import Supervised

# A row's loss, from its outputs z and its target y.
FORMULAS = {
    "linear": lambda z, y: (z[:, 0] - y) ** 2,
    "logistic": lambda z, y: -special.log_expit(z[:, 0] * (2 * y - 1)),
    "softmax": lambda z, y: -special.log_softmax(z, axis=1)[np.arange(len(y)), y.astype(int)],
    "huber": lambda z, y: special.huber(0.7, z[:, 0] - y),
    "poisson": lambda z, y: special.kl_div(y, np.exp(z[:, 0])),
}


def data_for(model, seed=0, rows=150, features=3):
    x, y = random_problem(seed, rows, features, {"logistic": 2, "softmax": 3}.get(model, 0))
    counts = np.random.default_rng(seed).poisson(np.exp(x[:, 0] / 2 + 1)) * 1.0
    return x, counts if model == "poisson" else y


def problem_of(x, y, model, l2=0.0, delta=1.0, scale="none"):
    design = Design(Dataset(x, y, numbered(x.shape[1])), scale, True, 0)
    return Supervised(design, model, (), "tanh", "mean", l2, delta)


@pytest.mark.parametrize("model", LOSSES)
def test_a_loss_its_derivatives_and_its_constant(model):
    loss, formula, y = LOSSES[model](0.7), FORMULAS[model], data_for(model)[1]
    z, change = np.random.default_rng(1).normal(0, 2, (2, len(y), loss.outputs(3)))
    total, slopes = loss_and_slopes(loss, z, y)
    assert total == pytest.approx(formula(z, y).sum(), rel=1e-13)
    ahead, behind = z + 1e-6 * change, z - 1e-6 * change
    rise = (formula(ahead, y) - formula(behind, y)) / 2e-6
    np.testing.assert_allclose((slopes * change).sum(axis=1), rise, rtol=1e-6, atol=1e-7)
    bent = loss.hessian_times(loss.curvature(z, y, slopes, 0), y, slopes, change)
    turn = (loss_and_slopes(loss, ahead, y)[1] - loss_and_slopes(loss, behind, y)[1]) / 2e-6
    np.testing.assert_allclose(bent, turn, rtol=1e-5, atol=1e-7)
    steepest = ((bent * change).sum(axis=1) / (change**2).sum(axis=1)).max()
    if loss.bend_is_bound:
        assert 0.8 * loss.bend(y) < steepest < 1.000001 * loss.bend(y)
    best = optimize.minimize(lambda c: formula(0 * z + c, y).mean(), np.zeros(z.shape[1]))
    assert loss.constant_loss(y) == pytest.approx(best.fun, rel=1e-7)


def test_poisson_keeps_its_digits_near_a_perfect_fit_and_for_tiny_counts():
    poisson, y = LOSSES["poisson"](), np.array([1e6])
    assert loss_and_slopes(poisson, np.log([y]) + 1e-6, y)[0] == pytest.approx(5e-7, rel=1e-6)
    y = np.array([1e-30, 0.3, 0.0])
    found = loss_and_slopes(poisson, np.full((3, 1), -60.0), y)[0]
    assert found == pytest.approx(special.kl_div(y, np.exp(-60)).sum(), rel=1e-13)


@pytest.mark.parametrize("l2", [0, 0.1])
def test_poisson_against_scikit_learn(l2):
    from sklearn.linear_model import PoissonRegressor
    from sklearn.metrics import mean_poisson_deviance

    x, y = data_for("poisson")
    fit = PoissonRegressor(alpha=l2, solver="newton-cholesky", tol=1e-12).fit(x, y)
    row = one(dataset=(x, y), model="poisson", l2=l2, lr=0.1, iterations=500)
    np.testing.assert_allclose(row["weights"], [*fit.coef_, fit.intercept_], atol=1e-9)
    expected = (mean_poisson_deviance(y, fit.predict(x)) + l2 * fit.coef_ @ fit.coef_) / 2
    assert (row["optimum_loss"], row["final_loss"]) == pytest.approx((expected, expected))
    assert row["outcome"] == "converged" and np.isnan(row["lr_limit"])


def test_huber_against_scikit_learn():
    from sklearn.linear_model import HuberRegressor

    x, y = data_for("huber")
    y[:5] += 50
    fit = HuberRegressor(alpha=0, tol=1e-10).fit(x, y)
    delta = {"model.delta": fit.epsilon * fit.scale_}
    row = one(dataset=(x, y), model="huber", lr=1, iterations=300, **delta)
    np.testing.assert_allclose(row["weights"], [*fit.coef_, fit.intercept_], atol=1e-4)
    assert row["outcome"] == "converged" and row["weight_error"] < 1e-8
    assert row["lr_limit"] == pytest.approx(2 * len(y) / np.linalg.norm(with_ones(x), 2) ** 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_poisson_overflows_when_a_plain_loop_does(dtype):
    x, y = data_for("poisson")
    design, counts, w = with_ones(x).astype(dtype), (100 * y).astype(dtype), np.zeros(4, dtype)
    step = 0
    with np.errstate(all="ignore"):
        while step < 50 and np.isfinite(np.exp(design @ w)).all():
            w, step = w - design.T @ (np.exp(design @ w) - counts) / len(y), step + 1
    row = one(dataset=(x, 100 * y), model="poisson", lr=1, iterations=50, dtype=dtype)
    assert (row["outcome"], row["non_finite_step"]) == ("non_finite", step)


def test_poisson_refuses_negative_counts():
    with pytest.raises(InputError, match="never negative"):
        gdbench.sweep(dataset=random_problem(0), model="poisson")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", ["logistic", "softmax", "huber", "poisson"])
def test_the_optimum_does_not_depend_on_units_or_repeated_columns(model, seed):
    x, y = data_for(model, seed, rows=900, features=[2, 5, 30, 90][seed])
    x = x + np.random.default_rng(seed + 9).normal(0, 1, x.shape)
    plain = problem_of(x, y, model)
    odd = problem_of(
        np.column_stack([x, x[:, 0]]) * np.geomspace(1e-5, 1e5, x.shape[1] + 1), y, model
    )
    assert odd.optimum_loss == pytest.approx(plain.optimum_loss, rel=1e-10)
    weights = plain.optimum.weights.reshape(plain.model.widths)
    slopes = loss_and_slopes(plain.model.loss, with_ones(x) @ weights, y)[1]
    assert abs(with_ones(x).T @ slopes).max() < 1e-6
    moved = odd.optimum.weights + odd.optimum.flat.sum(axis=1) * 1e-3
    assert odd.evaluate(moved[None], "float64")[0][0] == pytest.approx(plain.optimum_loss)


@pytest.mark.parametrize("units", [1e2, 1e6])
def test_huber_far_narrower_than_the_errors_is_median_regression(units):
    from sklearn.linear_model import QuantileRegressor

    x, y = random_problem(4, rows=201, features=8)
    least = abs(QuantileRegressor(alpha=0).fit(x, y).predict(x) - y).mean() * units
    assert least - 0.5 <= problem_of(x, y * units, "huber").optimum_loss <= least - 0.45


def test_a_group_without_counts_has_its_optimum_at_infinity():
    optimum = problem_of(
        np.array([[0.0], [0], [1], [1]]), np.array([1.0, 3, 0, 0]), "poisson"
    ).optimum
    assert optimum.at_infinity and optimum.weights is None
    assert optimum.loss == pytest.approx(special.kl_div([1, 3], 2).sum() / 4)


def test_orthogonal_columns_are_solved_in_one_step():
    t = np.linspace(1, 3, 40)
    x = np.column_stack([t, t**2, 2 * t, np.ones(40), t**3])
    y = 1 + 2 * t - 3 * t**2 + 0.5 * t**3
    row = one(dataset=(x, y), scale="orthogonal", lr=0.5, iterations=1, validation=0.25)
    assert row["final_loss"] < 1e-20 and row["validation_loss"] < 1e-20
    design = Design(Dataset(x, y, tuple("abcde")), "orthogonal", True, 0.25)
    fit = design.in_original_units(row["weights"])
    found = fit["intercept"], fit["a"] + 2 * fit["c"], fit["b"], fit["d"], fit["e"]
    assert found == pytest.approx((1, 2, -3, 0, 0.5))


@pytest.mark.parametrize("model", ["linear", "softmax"])
def test_a_problems_gradient_is_its_losss(model):
    problem = problem_of(*data_for(model), model, l2=0.3)
    weights, steps = np.linspace(-1, 1, problem.size), 1e-6 * np.eye(problem.size)
    ahead, behind = (problem.evaluate(weights + own, "float64")[0] for own in (steps, -steps))
    np.testing.assert_allclose(problem.gradient(weights[None])[0], (ahead - behind) / 2e-6, 1e-6)
