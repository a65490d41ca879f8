"""Edges, recommendations and causes."""

import shlex

import numpy as np
import pytest
from helpers import CASES, one, random_problem

import gdbench


def kinds(advice):
    return {finding["kind"]: finding["text"] for finding in advice.findings}


@pytest.mark.parametrize("seed", range(6))
def test_edges_and_recommendations(seed):
    generator = np.random.default_rng(seed)
    x, y = random_problem(seed, features=1 + seed)
    data = x * 10 ** generator.uniform(-0.4, 0.4, x.shape[1]), y * 10 ** generator.uniform(-3, 3)
    advice = gdbench.advise(dataset=data, iterations=[1000, 100, 3000][seed % 3])
    exact = advice.summary[advice.summary.lr_limit_kind == "exact"]
    assert len(exact) == 3
    np.testing.assert_allclose(exact.edge_lr, exact.lr_limit, rtol=0.005)
    for row in advice.summary.dropna(subset="recommended_lr").itertuples():
        assert not row.recommended_lr > 0.9 * row.edge_lr
        own = advice.table[advice.table.optimizer == row.optimizer]
        near = own[own.lr.between(0.79 * row.recommended_lr, 1.11 * row.recommended_lr)]
        assert len(near) >= 5 and near.stable.all()
    best = advice.recommended
    check = one(dataset=data, **{key: best[key] for key in ("optimizer", "lr", "iterations")})
    assert check["outcome"] == "converged"
    assert check["steps_to_tol"] <= 2.5 * advice.table[advice.table.stable].steps_to_tol.min()


def test_the_users_own_setting_is_explained_and_the_command_repeats_the_advice(cli):
    ran = cli("advise", "optimizer=gd", "lr=0.1", "reduction=sum", "dataset=line")
    for fact in (
        "29 times the limit of 0.00342",
        "overflows at step 87",
        "NaN at step 176",
        "summed loss",
    ):
        assert fact in ran.text
    assert len(ran.out.splitlines()) < 30
    (command,) = (line for line in ran.out.splitlines() if line.startswith("    gdbench "))
    (row,) = cli(*shlex.split(command)[1:]).results.itertuples()
    assert (row.lr, row.outcome, row.reused) == (ran.summary.recommended_lr[0], "converged", True)
    assert (
        f"torch.optim.SGD(model.parameters(), lr={row.lr})  # for the summed squared error"
        in ran.out
    )


def test_a_plain_sweep_gets_findings_and_a_rate(cli):
    ran = cli("dataset=diabetes", "lr=0.1")
    assert "Scale: the values of column s1" in ran.text and "Use gd at lr=1.2e-05" in ran.text
    summary = cli("dataset=diabetes", "scale=standard").summary
    assert summary.recommended_lr[0] <= 0.9 * summary.lr_limit[0] and np.isnan(summary.edge_lr[0])


def test_noise_gives_a_range_over_seeds():
    advice = gdbench.advise(dataset=random_problem(0, rows=200), optimizer="sgd")
    (row,) = advice.summary.itertuples()
    assert row.seeds == 3 and row.edge_lr < row.edge_lr_max
    assert "stable on all 3 seeds" in " ".join(advice.text.split())


def test_no_edge_and_no_convergence_are_said():
    text = " ".join(gdbench.advise(dataset="diabetes", optimizer="gd").text.split())
    assert "Nothing converges" in text and "steps" in text.partition("theory's limit")[2]
    advice = gdbench.advise(optimizer="adagrad")
    assert "no edge" in " ".join(advice.text.split()) and np.isnan(advice.summary.edge_lr[0])


def test_a_far_row():
    text = kinds(gdbench.advise(dataset=CASES / "far_row.csv"))["far_row"]
    assert "line 5 supplies 98%" in text


def test_collinear_columns_are_not_blamed_on_scale():
    found = kinds(gdbench.advise(dataset=CASES / "collinear.csv", scale="standard"))
    assert "scale" not in found and "Momentum does" in found["collinear"]


def test_scale_and_offset_name_their_column():
    x, y = random_problem(0)
    assert "column x2" in kinds(gdbench.advise(dataset=(x * [1, 1000, 1], y)))["scale"]
    offset = x + np.array([0, 0, 2000])
    assert "column x3 lies around 2000" in kinds(gdbench.advise(dataset=(offset, y)))["offset"]
    assert (
        "Start it there" in kinds(gdbench.advise(dataset=(x, y + 1e6), optimizer="adam"))["offset"]
    )


def test_clean_data_has_no_cause():
    assert not gdbench.advise(dataset=random_problem(0, rows=200), optimizer="gd").findings


def test_separable_classes():
    assert "with l2=0.01" in kinds(gdbench.advise(dataset=CASES / "separable.csv"))["separable"]


def test_a_batch_too_small_for_the_momentum():
    advice = gdbench.advise(
        dataset=random_problem(0, rows=200), optimizer="momentum", batch_size=1, lr=0.05
    )
    assert "with batch_size=16" in kinds(advice)["small_batch"]


def test_a_loss_that_overflows_before_any_step(cli):
    assert "No rate is to blame" in cli("dataset.x_scale=1e20", "dtype=float32", "lr=1").text


def test_late_bursts():
    advice = gdbench.advise(dataset="noisy_line", optimizer="adam", lr=0.1, iterations=30_000)
    assert "with optimizer=amsgrad the same rate converges" in kinds(advice)["late_burst"]


def test_a_loss_that_only_looks_finished():
    generator = np.random.default_rng(0)
    x = generator.normal(50, 10, (100, 1))
    y = 1.3 * x[:, 0] + 8 + generator.normal(0, 5, 100)
    assert "the intercept is 0.0" in kinds(gdbench.advise(dataset=(x, y), lr=1e-4))["flat"]
    nearly_exact = gdbench.advise(
        dataset="noisy_line", lr=0.001, iterations=6000, **{"dataset.noise": 1e-4}
    )
    assert "times the optimum's" in kinds(nearly_exact)["flat"]


def test_an_early_rise_under_an_exact_limit_is_a_transient(cli):
    ran = cli("optimizer=momentum", "lr=0.064", "iterations=10")
    assert "A transient" in ran.text and not ran.results.stable[0]


def test_advice_on_a_function():
    advice = gdbench.advise(
        problem=gdbench.Function(lambda w: (5 * w @ w, 10 * w), [1.0, -2, 3]),
        optimizer="gd",
        iterations=200,
    )
    assert advice.summary.edge_lr[0] == pytest.approx(0.2, rel=0.1)
    assert 0.05 < advice.recommended["lr"] < 0.18
