"""Each rule and schedule against a plain NumPy loop. test_optimizers.py has the peers' own."""

import numpy as np
import pytest
import reference_rules as reference
from helpers import one, random_problem, with_ones

import gdbench
from gdbench.optimizers import catalog
from gdbench.optimizers.schedule import Schedule

STEPS = 40
X, Y = random_problem(3)
START = np.array([0.5, -1.0, 2.0, 0.3])
# Far from the defaults, so that a term that they make tiny shows.
CHANGED = {
    "momentum": 0.6,
    "alpha": 0.8,
    "rho": 0.7,
    "beta1": 0.7,
    "beta2": 0.9,
    "eps": 1e-2,
    "weight_decay": 0.4,
    "momentum_decay": 0.3,
    "d0": 1e-2,
}


def squares(w):
    residual = with_ones(X) @ w - Y
    return np.mean(residual**2), 2 * with_ones(X).T @ residual / len(Y)


def expected(name, rates, **own):
    return list(getattr(reference, name)(START, lambda w: squares(w)[1], rates, **own))[-1]


@pytest.mark.parametrize("engine", ["compiled", "python"])
@pytest.mark.parametrize("changed", [False, True], ids=["defaults", "changed"])
@pytest.mark.parametrize("name", catalog.built_in_names())
def test_a_rule_takes_its_papers_steps(name, changed, engine):
    own = {key: CHANGED[key] for key in catalog.find(name).defaults if changed}
    settings = {f"optimizer.{key}": value for key, value in own.items()}
    if engine == "compiled":
        settings |= {"dataset": (X, Y), "init": START}
    else:
        settings |= {"problem": gdbench.Function(squares, START)}
    lr = 1.0 if name == "prodigy" else 0.2 if changed and name != "lion" else 0.02
    # A rate that rises and falls shows a rule that puts it in the wrong place.
    factors = reference.schedule("cosine", STEPS, warmup=5) if changed else [1.0] * STEPS
    settings |= {"schedule": "cosine", "schedule.warmup": 5} if changed else {}
    row = one(optimizer=name, lr=lr, iterations=STEPS, **settings)
    moved = expected(name, [lr * factor for factor in factors], **own) - START
    np.testing.assert_allclose(row["weights"] - START, moved, rtol=1e-8)


@pytest.mark.parametrize("warmup", [0, 1, 2, 7])
@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("constant", {}),
        ("cosine", {}),
        ("inverse_sqrt", {}),
        ("step", {"step_size": 9, "gamma": 0.5}),
    ],
)
def test_a_schedule_scales_each_update(name, own, warmup):
    factors = reference.schedule(name, STEPS, warmup, **own)
    settings = {f"schedule.{key}": value for key, value in (own | {"warmup": warmup}).items()}
    row = one(dataset=(X, Y), init=START, lr=0.02, iterations=STEPS, schedule=name, **settings)
    np.testing.assert_allclose(row["weights"], expected("gd", 0.02 * np.array(factors)), rtol=1e-10)
    # An engine asks for the factors a stretch at a time.
    pieces = [Schedule(name, warmup, **own).factors(a, b, STEPS) for a, b in ((1, 3), (4, STEPS))]
    np.testing.assert_allclose(np.concatenate(pieces), factors, rtol=1e-10)


@pytest.mark.parametrize("name", ["cosine", "inverse_sqrt"])
def test_each_of_several_budgets_has_its_own_schedule(name):
    table = gdbench.sweep(dataset=(X, Y), init=START, lr=0.02, iterations=[10, 30], schedule=name)
    for row in table.itertuples():
        rates = 0.02 * np.array(reference.schedule(name, row.iterations))
        np.testing.assert_allclose(row.weights, expected("gd", rates), rtol=1e-10)
