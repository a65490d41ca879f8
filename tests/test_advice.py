"""Edges, recommendations and causes."""

import inspect
import itertools
import re
import shlex
import time
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, one, random_problem

import gdbench


def kinds(advice):
    return {finding["kind"]: finding["text"] for finding in advice.findings}


def said(advice):
    return " ".join(advice.text.split())


def first_command(output):
    lines = (line for line in output.splitlines() if line.lstrip().startswith("gdbench"))
    return shlex.split(next(lines))[1:]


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
    cured = cli(*first_command(ran.out)).results
    assert (len(cured), cured.scale[0], cured.steps_to_tol[0]) == (1, "standard", 4)
    assert ran.text.index("Standardize") < ran.text.index("Without scale=standard, use gd")
    assert f"use gd at lr={ran.summary.recommended_lr[0]}: it converges in 244 steps" in ran.text
    assert set(ran.results.scale) == {"none"}
    assert f"SGD(model.parameters(), lr={cured.lr[0]})  # for the summed squared error" in ran.out


def test_a_plain_sweep_gets_findings_and_a_rate(cli):
    ran = cli("dataset=diabetes", "lr=0.1")
    assert "Scale: the values of column s1" in ran.text and "use gd at lr=1.2e-05" in ran.text
    summary = cli("dataset=diabetes", "scale=standard").summary
    assert summary.recommended_lr[0] <= 0.9 * summary.lr_limit[0] and np.isnan(summary.edge_lr[0])


def test_noise_gives_a_range_over_seeds():
    advice = gdbench.advise(dataset=random_problem(0, rows=200), optimizer="sgd")
    (row,) = advice.summary.itertuples()
    assert row.seeds == 3 and row.edge_lr < row.edge_lr_max
    assert "stable on all 3 seeds" in " ".join(advice.text.split())


def test_a_fit_that_has_not_converged_is_told_in_losses():
    x, y = random_problem(0)
    advice = gdbench.advise(dataset=(x, y), optimizer="adam", iterations=2)
    least = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[1][0] / len(y)
    assert f"The least possible loss is {least:.3g}" in said(advice)
    assert f"R² from {1 - np.mean(y**2) / y.var():.3g}" in said(advice)
    assert not re.search(r"\b(gap|tol|condition number|advise)\b", said(advice))


def test_an_adaptive_rule_has_an_edge_where_it_overshoots():
    advice = gdbench.advise(dataset="diabetes", optimizer="adam")
    stable = advice.table[advice.table.stable]
    assert advice.summary.edge_lr[0] < 100 and (stable.peak_loss < 2e3 * stable.start_loss).all()


def test_a_first_unstable_rate_means_an_edge():
    (row,) = gdbench.advise(
        dataset="breast_cancer", optimizer="gd", iterations=200
    ).summary.itertuples()
    assert (
        row.largest_stable_lr
        <= row.edge_lr
        <= row.smallest_unstable_lr
        < 1.11 * row.largest_stable_lr
    )


def test_text_and_table_give_the_same_range():
    advice = gdbench.advise(dataset=random_problem(3), optimizer="gd")
    (row,) = advice.summary.itertuples()
    stable, failing = re.search(
        r"stable from (\S+ to \S+) and fails at ([^;]+);", said(advice)
    ).groups()
    assert stable == row.stable_rates and float(failing) > float(stable.split()[-1])
    assert float(failing) == pytest.approx(row.smallest_unstable_lr, rel=1e-3)
    assert row.good_lr_min <= row.recommended_lr <= row.good_lr_max <= row.largest_stable_lr


def test_held_out_loss_decides():
    settings = {"dataset": "digits", "optimizer": "adam", "validation": 0.25, "iterations": 150}
    table = gdbench.sweep(**settings, lr=[0.0003, 0.003, 0.03, 0.1], out="o")
    summary, stable = pd.read_csv("o/summary.csv"), table[table.stable]
    best = stable.loc[stable.validation_loss.idxmin()]
    assert best.lr != stable.lr[stable.final_loss.idxmin()]
    assert (summary.recommended_lr[0], summary.validation_loss[0]) == pytest.approx(
        (best.lr, best.validation_loss)
    )


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
def test_no_answer_contradicts_a_longer_trial_or_fresh_seeds(optimizer):
    advice = gdbench.advise(optimizer=optimizer, iterations=[100, 1000], init="random")
    table = advice.table
    for row in advice.summary.dropna(subset="recommended_lr").itertuples():
        assert table[table.lr == row.recommended_lr].stable.all()
    lr = advice.recommended["lr"]
    fresh = gdbench.sweep(
        optimizer=optimizer, lr=lr, iterations=3000, init="random", seed=[3, 4, 5]
    )
    assert fresh.stable.all() and "3,000 steps on 3 fresh seeds" in said(advice)
    assert set(table.iterations) == {100, 1000} and set(table.seed) == {0, 1, 2}


def test_the_steps_are_those_of_every_seed(cli):
    ran = cli("scale=standard", "init=random", "seed=range(4)", "lr=logspace(0.001,0.1,5)")
    steps = ran.results[ran.results.lr == ran.summary.recommended_lr[0]].steps_to_tol
    assert steps.min() < steps.max()
    assert f"converges in {steps.min():.0f} to {steps.max():.0f} steps" in ran.text


def bowl(w):
    if abs(w[0]) > 50:
        raise ValueError("too far")
    return 5 * w @ w, 10 * w


def test_rates_that_crash_are_not_called_stable(cli):
    Path("p.py").write_text(
        f"import gdbench\n{inspect.getsource(bowl)}problem = gdbench.Function(bowl, [1.0])"
    )
    ran = cli("problem=p.py", "lr=0.001,0.01,0.03,0.05,3,5", "iterations=100", status=1)
    assert "stable from 0.001 to 0.05 and crashes at 3" in ran.text
    assert ran.summary.recommended_lr[0] == 0.05
    assert cli("advise", "problem=p.py", "optimizer=gd", "iterations=100").summary.edge_lr[0] < 0.23


def test_when_nothing_learns_nothing_is_recommended():
    flat = gdbench.Function(lambda w: (1 + 1e-12 * w[0], np.array([1e-12])), [0.0])
    advice = gdbench.advise(problem=flat, optimizer="adam", iterations=50)
    assert advice.recommended is None and advice.summary.recommended_lr.isna().all()
    assert advice.summary.edge_lr.isna().all() and "gdbench" not in advice.text


def test_a_start_at_the_optimum_has_nothing_to_learn():
    advice = gdbench.advise(dataset="xor", optimizer="gd", iterations=100)
    assert advice.recommended is None and "try model=mlp" in said(advice)


def test_seeds_that_do_not_learn_are_counted(cli):
    words = "dataset=xor model=mlp model.hidden=2 optimizer=adam lr=0.05 seed=range(10)"
    ran = cli(*words.split())
    learning = (ran.results.final_loss < 0.05).sum()
    assert 0 < learning < 10 and f"{learning} of 10 seeds learn" in ran.text


def test_overlapping_seeds_are_a_tie():
    advice = gdbench.advise(
        dataset=random_problem(0, rows=200),
        optimizer=["adam", "adamw"],
        batch_size=8,
        iterations=300,
    )
    assert re.search("adamw? is in a tie with adamw? at", said(advice))


def test_a_networks_steps_count_towards_the_best_loss_of_its_sweep():
    settings = {"dataset": random_problem(0, rows=300), "model": "mlp", "optimizer": "adam"}
    table = gdbench.sweep(**settings, lr=[1e-4, 1e-3, 1e-2], iterations=300, out="o")
    (row,) = pd.read_csv("o/summary.csv").itertuples()
    assert row.floor_loss == pytest.approx(table.final_loss.min()) and row.fastest_level == 0.01
    target = row.floor_loss + 0.01 * (table.constant_loss[0] - row.floor_loss)
    exact = gdbench.sweep(**settings, lr=row.fastest_lr, iterations=300, target_loss=target)
    assert row.fastest_steps == pytest.approx(exact.steps_to_tol[0], rel=0.1)


def test_a_target_that_the_start_meets_is_refused(cli):
    assert "starts at 284.5" in cli("target_loss=300", status=2).err


def test_a_time_budget_ends_with_the_best_answer_so_far(monkeypatch):
    clock = itertools.count()
    # Each look at the clock takes a second.
    ticking = types.SimpleNamespace(monotonic=lambda: next(clock))
    for module in ("advice.inquiry", "session.live"):
        monkeypatch.setattr(f"gdbench.{module}.time", ticking)
    settings = {"problem": gdbench.Function(bowl, [1.0]), "optimizer": "gd", "iterations": 20}
    hurried, whole = gdbench.advise(**settings, minutes=0.5), gdbench.advise(**settings)
    assert 0 < len(hurried.table) < len(whole.table) and hurried.recommended
    assert "best answer so far" in said(hurried) and "so far" not in said(whole)


def test_a_trial_that_hangs_is_named(monkeypatch, caplog):
    monkeypatch.setattr("gdbench.session.progress._STUCK", 0.05)

    def sleepy(w):
        time.sleep(0.3 * (abs(w[0] - 0.4) < 1e-9))
        return w @ w, 2 * w

    one(problem=gdbench.Function(sleepy, [1.0]), lr=0.3, iterations=3)
    assert re.search(r"gd at lr=0.3 has not finished a step.*test_advice.py, line", caplog.text)


def test_plan_gives_the_expected_time(cli):
    assert re.search(r"roughly [\d,]+ (hours|days)", cli("plan", "lr=0.01", "iterations=1e12").out)


def test_a_far_row():
    text = kinds(gdbench.advise(dataset=CASES / "far_row.csv"))["far_row"]
    assert "line 5 supplies 98%" in text


def test_collinear_columns_are_not_blamed_on_scale():
    found = kinds(gdbench.advise(dataset=CASES / "collinear.csv", scale="standard"))
    assert "scale" not in found and "scale=standard, momentum at" in found["collinear"]


def test_powers_of_x_get_a_cure(cli):
    x = np.linspace(1, 3, 60)
    np.savetxt(
        "powers.csv", np.column_stack([*(x**k for k in range(1, 7)), np.sin(4 * x)]), delimiter=","
    )
    ran = cli("advise", "--data", "powers.csv", "optimizer=gd")
    (row,) = cli(*first_command(ran.out)).results.itertuples()
    fitted = np.polynomial.Polynomial.fit(x, np.sin(4 * x), 6)(x)
    assert row.scale == "orthogonal" and row.steps_to_tol < 10
    assert row.final_loss == pytest.approx(np.mean((fitted - np.sin(4 * x)) ** 2))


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
    assert "amsgrad at lr=0.1 converges" in kinds(advice)["late_burst"]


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


def test_a_cure_that_changes_the_loss_does_not_open_the_answer():
    settings = {
        "dataset": "breast_cancer",
        "optimizer": "gd",
        "scale": "standard",
        "iterations": 200,
    }
    advice = gdbench.advise(**settings)
    (cure,) = (finding["cure"] for finding in advice.findings if finding["kind"] == "separable")
    assert one(**settings | cure)["outcome"] == "converged" not in set(advice.table.outcome)
    (call,) = (line for line in advice.text.splitlines() if "gdbench.sweep(" in line)
    assert "l2" in cure and "l2" not in call


def test_zero_over_zero_is_named_and_is_no_overflow():
    x = np.column_stack([np.arange(5.0) - 2, np.zeros(5)])
    settings = {"dataset": (x, 3 * x[:, 0]), "optimizer": "adagrad", "optimizer.eps": 0}
    advice = gdbench.advise(**settings, lr=0.1)
    (cure,) = (
        finding["cure"] for finding in advice.findings if finding["kind"] == "zero_over_zero"
    )
    assert advice.recommended is None and one(**settings | cure)["stable"]
    assert "NaN at step 1" in said(advice) and "overflow" not in said(advice)


def test_seeds_that_merely_differ_all_learn(cli):
    words = (
        "dataset=digits model=mlp optimizer=adam lr=0.003 iterations=20 seed=range(4) batch_size=8"
    )
    ran = cli(*words.split())
    assert ran.results.final_loss.max() < 0.98 * ran.results.constant_loss[0]
    assert "seeds learn" not in ran.text


def test_a_fit_of_noise_is_said_not_to_carry_over():
    x, y = random_problem(0, rows=60, features=30)[0], random_problem(1, rows=60)[1]
    settings = {"optimizer": "gd", "validation": 0.3, "lr": [0.05, 0.06, 0.07, 0.08]}
    gdbench.sweep(dataset=(x, y), **settings, out="o")
    assert "no better than" in Path("o/report.md").read_text()


def test_a_rule_that_cannot_settle_gets_a_cure_that_holds(cli):
    ran = cli("advise", "optimizer=rmsprop", "iterations=100,1000", "init=random")
    cured = cli(*first_command(ran.out), "iterations=3000", "seed=7,8").results
    assert set(cured.outcome) == {"converged"}


def test_a_lucky_seed_does_not_replace_the_count(cli):
    words = "dataset=xor model=mlp model.hidden=2 model.activation=relu optimizer=gd seed=range(10)"
    ran = cli("advise", *words.split())
    assert "of 10 seeds learn" in ran.text and "Set seed" not in ran.text


def test_a_seed_that_ends_as_low_as_the_others_learns_however_noisy_it_is():
    from gdbench.advice.evidence import seed_split

    def seed(final, jitter):
        curve = final + jitter * (-1) ** np.arange(10)
        losses = {"start_loss": 1.2, "final_loss": final, "constant_loss": 1.1, "curve_loss": curve}
        unknown = {"optimum_loss": np.nan, "steps_to_tol": np.nan, "curve_steps": np.arange(10)}
        return {"stable": True, "outcome": "slow", **losses, **unknown}

    assert seed_split([seed(1, 0), seed(1, 0.1)]) is None
    assert seed_split([seed(1, 0), seed(1.1, 0.1)]).startswith("1 of 2 seeds learn")
