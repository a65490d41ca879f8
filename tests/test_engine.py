"""The engine against closed forms and plain NumPy loops."""

import importlib
import itertools
import os
import threading
import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_results, finish, one, process, random_problem, with_ones
from scipy import special

import gdbench
from gdbench import machine
from gdbench.engines.blocks import make_blocks
from gdbench.engines.lanes.runner import LaneRunner
from gdbench.engines.lanes.sampler import batches
from gdbench.kernels import jit
from gdbench.plan.outline import outline
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request
from gdbench.problems.builtin.supervised import Supervised

LINE_X = with_ones(np.arange(10.0))
LINE_Y = 3 * LINE_X[:, 0] + 1


@pytest.mark.parametrize("seed", range(5))
def test_the_curve_of_gd_is_the_closed_form(seed):
    x, y = random_problem(seed, rows=300, features=[1, 7, 71, 72, 150][seed])
    design = with_ones(x)
    values, vectors = np.linalg.eigh(2 * design.T @ design / len(y))
    best = np.linalg.lstsq(design, y)[0]
    lr = 1.7 / values[-1]
    row = one(dataset=(x, y), lr=lr, iterations=200)
    decay = (1 - lr * values) ** (2 * row["curve_steps"][:, None])
    expected = np.mean((design @ best - y) ** 2) + decay @ (values * (vectors.T @ best) ** 2) / 2
    np.testing.assert_allclose(row["curve_loss"], expected, rtol=1e-10)
    assert row["lr_limit"] == pytest.approx(2 / values[-1])
    assert row["gap"] == pytest.approx((row["final_loss"] - row["optimum_loss"]) / y.var())


@pytest.mark.parametrize(
    ("reduction", "factor"), [("mean", 0.1), ("half_mean", 0.05), ("sum", 1), ("half_sum", 0.5)]
)
def test_reductions(reduction, factor):
    row = one(lr=1e-4, iterations=1, reduction=reduction)
    assert row["start_loss"] == pytest.approx(factor * LINE_Y @ LINE_Y)
    assert row["weights"] == pytest.approx(1e-4 * 2 * factor * LINE_X.T @ LINE_Y)


@pytest.mark.parametrize("classes", [2, 5])
def test_classifiers_against_a_numpy_loop(classes):
    x, y = random_problem(1, rows=131, classes=classes)
    design, outputs = with_ones(x), classes if classes > 2 else 1
    wanted = y[:, None] == np.arange(classes)[-outputs:]
    w = np.zeros((4, outputs))
    for _ in range(50):
        shares = special.softmax(design @ w, axis=1) if outputs > 1 else special.expit(design @ w)
        w -= 0.5 * design.T @ (shares - wanted) / len(y)
    row = one(dataset=(x, y), model="softmax" if outputs > 1 else "logistic", lr=0.5, iterations=50)
    np.testing.assert_allclose(row["weights"], w.ravel(), rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_reference_optimum_against_scikit_learn(classes):
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    x, y = random_problem(2, rows=200, classes=classes)
    fit = LogisticRegression(C=1 / (0.01 * 200), tol=1e-12, max_iter=10_000).fit(x, y)
    expected = log_loss(y, fit.predict_proba(x)) + 0.005 * (fit.coef_**2).sum()
    row = one(
        dataset=(x, y),
        model="softmax" if classes > 2 else "logistic",
        l2=0.01,
        lr=1,
        iterations=3000,
    )
    assert row["optimum_loss"] == pytest.approx(expected, rel=1e-8)
    assert row["outcome"] == "converged" and row["weight_error"] < 1e-4


def test_bundled_datasets_are_scikit_learns():
    from sklearn import datasets

    from gdbench.data import bundled

    for name, options in {"diabetes": {"scaled": False}, "breast_cancer": {}, "digits": {}}.items():
        theirs, ours = getattr(datasets, f"load_{name}")(**options), getattr(bundled, name)()
        np.testing.assert_array_equal(ours.x, theirs.data)
        np.testing.assert_array_equal(ours.y, theirs.target)
        assert list(ours.features) == list(theirs.feature_names)


@pytest.mark.parametrize("rates", [[1.0], [0.25, 0.5, 1.0]])
@pytest.mark.parametrize("batch", [1, 30, 64])
def test_an_epoch_takes_every_row_once(batch, rates):
    """With a column for each row, one visit at this rate sets that row's weight."""
    y = np.arange(1.0, 101)
    table = gdbench.sweep(
        dataset=(np.eye(100), y),
        intercept=False,
        reduction="half_sum",
        batch_size=batch,
        epochs=1,
        lr=rates,
    )
    assert table.iterations.iloc[0] == -(-100 // batch) and table.epochs.iloc[0] == 1
    for lr, weights in zip(table.lr, table.weights, strict=True):
        np.testing.assert_allclose(weights, lr * y)


def test_a_short_last_batch_is_averaged_over_its_own_rows():
    row = one(
        dataset=(np.eye(10), np.ones(10)),
        model="linear",
        intercept=False,
        reduction="half_mean",
        batch_size=8,
        epochs=1,
        lr=1,
    )
    assert sorted(row["weights"]) == [1 / 8] * 8 + [1 / 2] * 2


def test_sampling_with_replacement_misses_rows():
    data = {"dataset": (np.eye(400), np.ones(400)), "model": "linear", "intercept": False}
    row = one(**data, batch_size=1, sampling="replace", epochs=1, lr=0.1)
    assert np.mean(row["weights"] == 0) == pytest.approx(1 / np.e, abs=0.06)


MIXED = {
    "optimizer": ["gd", "adam", "minibatch"],
    "dataset": ["diabetes", "breast_cancer"],
    "scale": "standard",
}


def test_the_same_call_gives_the_same_numbers():
    assert_same_results(
        gdbench.sweep(**MIXED, iterations=50), gdbench.sweep(**MIXED, iterations=50)
    )


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
@pytest.mark.parametrize("timing", ["shared", "solo"])
def test_a_trial_alone_equals_it_among_others(schedule, timing):
    rates = np.geomspace(1e-3, 3, 13)
    table = gdbench.sweep(**MIXED, lr=rates, iterations=[7, 120, 300], schedule=schedule)
    for row in table[table.stable].sample(12, random_state=0).to_dict("records"):
        settings = {key: row[key] for key in ("optimizer", "dataset", "scale", "lr", "iterations")}
        alone = one(**settings, schedule=schedule, timing=timing)
        assert alone["outcome"] == row["outcome"]
        assert (alone["trial_id"] == row["trial_id"]) == (timing == "shared")
        np.testing.assert_array_equal(alone["curve_steps"], row["curve_steps"])
        np.testing.assert_allclose(alone["curve_loss"], row["curve_loss"], rtol=1e-6)


def test_hyperparameters_share_a_block():
    settings = {"optimizer": "adam", "optimizer.beta1": [0.5, 0.7, 0.9], "lr": [0.1, 0.2]}
    assert len(make_blocks(Planner(outline(Request.from_keywords(settings))).trials(), 1)) == 1
    table = gdbench.sweep(**settings, iterations=30)
    alone = one(optimizer="adam", lr=0.2, iterations=30, **{"optimizer.beta1": 0.7})
    np.testing.assert_array_equal(table.weights[3], alone["weights"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_overflow_comes_when_a_plain_loop_meets_it(dtype):
    x, y, w = LINE_X.astype(dtype), LINE_Y.astype(dtype), np.zeros(2, dtype)
    overflow = step = 0
    with np.errstate(all="ignore"):
        while not np.isnan(w).any():
            overflow = step + 1 if np.isfinite(np.mean((x @ w - y) ** 2)) else overflow
            w, step = w - 0.05 * (x.T @ ((x @ w - y) * 0.2)), step + 1
    row = one(lr=0.05, iterations=2000, dtype=dtype)
    assert (row["non_finite_step"], row["nan_step"]) == pytest.approx((overflow, step), abs=2)


def test_float32_weights_are_float32():
    weights = one(dataset="diabetes", optimizer="adam", lr=0.1, dtype="float32")["weights"]
    np.testing.assert_array_equal(weights, weights.astype("float32"))


def test_times_grow_with_the_budget_and_skip_what_follows_a_nan():
    table = gdbench.sweep(dataset="diabetes", lr=[1e-6, 1], iterations=[1000, 100_000])
    assert 0 < table.wall_time_s[0] < table.wall_time_s[1]
    assert table.wall_time_s[2] == table.wall_time_s[3] and table.epochs[3] == table.nan_step[3]


def test_memory_does_not_grow_with_the_budget():
    def peak(iterations):
        tracemalloc.start()
        one(lr=0.01, iterations=iterations)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(10_000_000) < peak(1000) + 8e6


def test_validation_holds_rows_out():
    row = one(
        dataset="digits", model="mlp", optimizer="adam", lr=0.01, iterations=60, validation=0.25
    )
    assert 0.9 < row["validation_accuracy"] < 1
    assert row["validation_accuracy"] * 449 == pytest.approx(
        round(row["validation_accuracy"] * 449)
    )
    assert row["validation_loss"] > row["final_loss"]


def test_a_network_is_judged_against_zero_or_the_target():
    settings = {
        "dataset": "xor",
        "model": "mlp",
        "optimizer": "adam",
        "lr": 0.01,
        "iterations": 300,
    }
    plain, aimed = one(**settings), one(**settings, target_loss=0.05)
    assert np.isnan(plain["optimum_loss"]) and plain["init"] == "random"
    assert plain["gap"] == pytest.approx(plain["final_loss"] / np.log(2))
    assert (plain["outcome"], aimed["outcome"]) == ("slow", "converged")


def runner_for(checkpoints=None, **settings):
    (block,) = make_blocks(Planner(outline(Request.from_keywords(settings))).trials(), 1)
    return block.engine.start(block, checkpoints)


@pytest.mark.parametrize("rates", [[0.1], [0.1, 0.2, 0.3]])
@pytest.mark.parametrize("batch", [None, 32])
def test_a_networks_signals_against_a_numpy_loop(batch, rates):
    x, y = random_problem(3, rows=70)
    start = np.random.default_rng(0).normal(0, 0.3, 4 * 32 + 33)
    settings = {"dataset": (x, y), "model": "mlp", "init": start, "lr": rates, "clip": 0.5}
    sampling = {"batch_size": batch} if batch else {}
    trace = runner_for(batch and np.array([0, 5]), iterations=5, **settings, **sampling).advance(5)
    drawn = batches(70, batch, "shuffle", 0) if batch else itertools.repeat(slice(None))
    w, losses, norms = start, [], []
    for rows in itertools.islice(drawn, 6):
        outputs = np.tanh(with_ones(x) @ w[:128].reshape(4, 32)) @ w[128:-1] + w[-1]
        inputs, errors = with_ones(x)[rows], (outputs - y)[rows]
        units, slopes = np.tanh(inputs @ w[:128].reshape(4, 32)), 2 * errors / len(errors)
        first = inputs.T @ (np.outer(slopes, w[128:-1]) * (1 - units**2))
        gradient = np.append(first, slopes @ with_ones(units))
        losses.append(np.mean(errors**2))
        norms.append(np.linalg.norm(gradient))
        w = w - 0.1 * gradient * min(1, 0.5 / (norms[-1] + 1e-6))
    np.testing.assert_allclose(trace.gradient_norm.values[:, 0], norms)
    own = trace.batch_loss if batch else trace.loss
    assert list(own.steps) == ([0, 1, 3, 4] if batch else list(range(6)))
    np.testing.assert_allclose(own.values[:, 0], np.take(losses, own.steps))
    assert trace.endings[5].output_spread[0] == pytest.approx(outputs.std() / abs(outputs).max())


def test_drop_last_skips_each_epochs_short_batch():
    epochs = np.reshape(list(itertools.islice(batches(10, 4, "drop_last", 0), 40)), (20, 8))
    assert all(len(set(epoch)) == 8 for epoch in epochs) and set(epochs.flat) == set(range(10))


def test_abandoned_runs_leave_the_trace_and_change_no_other():
    settings = {"dataset": "diabetes", "lr": np.geomspace(1e-7, 1e-6, 20), "iterations": 20}
    plain, cut = runner_for(**settings), runner_for(**settings)
    plain.advance(5), cut.advance(5)
    cut.abandon(np.arange(3, 16))
    whole, rest = plain.advance(10), cut.advance(10)
    assert set(rest.runs) == {*range(8), *range(16, 20)}
    np.testing.assert_array_equal(rest.loss.values, whole.loss.values[:, rest.runs])
    cut.abandon(np.arange(20))
    assert not cut.advance(20).loss.values.size and cut.step == 20


def test_an_interruption_loses_only_a_pack_of_a_long_sweep():
    settings = {"dataset": "digits", "model": "mlp", "lr": np.geomspace(1e-3, 1, 64)}
    blocks = make_blocks(Planner(outline(Request.from_keywords(settings))).trials(), 2)
    assert [len(block.trajectories) for block in blocks] == [8] * 8


@pytest.mark.slow
def test_numba_switched_off_is_a_short_error():
    output = finish(process("lr=0.01", env=os.environ | {"NUMBA_DISABLE_JIT": "1"}), status=2)
    assert "Unset NUMBA_DISABLE_JIT" in output and "Traceback" not in output


@pytest.mark.parametrize("batch", [1, 2, 7])
@pytest.mark.parametrize(
    "rule",
    [{"optimizer": name} for name in ("gd", "adam", "schedule_free", "prodigy")]
    + [{"optimizer": "adagrad", "optimizer.eps": 0}, {"clip": 0.5}],
)
def test_small_batches_give_a_lone_trial_the_weights_that_it_has_among_others(batch, rule):
    settings = {"dataset": random_problem(5, features=18), "batch_size": batch, "l2": 0.1} | rule
    among = gdbench.sweep(lr=[0.01, 0.02, 0.03], iterations=60, **settings).iloc[0]
    alone = one(lr=0.01, iterations=60, **settings)
    np.testing.assert_allclose(alone["weights"], among["weights"], rtol=1e-8)
    np.testing.assert_allclose(alone["curve_loss"], among["curve_loss"], rtol=1e-8)


def test_a_lone_trial_at_batch_1_against_a_numpy_loop():
    x, y = random_problem(6, features=18)
    design, w, steps = with_ones(x), np.zeros(19), {}
    with np.errstate(all="ignore"):
        for step, (row,) in enumerate(itertools.islice(batches(40, 1, "shuffle", 0), 3000), 1):
            w = steps[step] = w - 2 * design[row] * (design[row] @ w - y[row])
    table = gdbench.sweep(dataset=(x, y), batch_size=1, lr=1, iterations=[20, 3000])
    np.testing.assert_allclose(table.weights[0], steps[20])
    assert table.nan_step[1] == pytest.approx(
        min(t for t in steps if np.isnan(steps[t]).any()), abs=1
    )


@pytest.mark.parametrize("rates", [[0.01], [0.001, 0.01, 0.3]])
@pytest.mark.parametrize("rule", ["gd", "adam"])
def test_a_rule_that_is_compiled_into_the_loop_changes_no_number(rule, rates):
    settings = {"dataset": random_problem(5, features=18), "batch_size": 1, "optimizer": rule}
    short = gdbench.sweep(lr=rates, iterations=500, **settings)
    long = gdbench.sweep(lr=rates, iterations=[500, 10_000], **settings).query("iterations == 500")
    np.testing.assert_array_equal(np.stack(long.weights), np.stack(short.weights))
    np.testing.assert_array_equal(long.nan_step, short.nan_step)


def test_trials_run_while_the_optimum_is_sought_and_stop_if_that_is_interrupted(monkeypatch):
    has_run, advance, searches = threading.Event(), LaneRunner.advance, []

    def advanced(self, stop):
        trace = advance(self, stop)
        has_run.set()
        return trace

    def interrupted(_):
        searches.append(has_run.wait(20))
        raise KeyboardInterrupt

    monkeypatch.setattr(LaneRunner, "advance", advanced)
    monkeypatch.setattr(Supervised, "optimum_loss", property(interrupted))
    with pytest.raises(KeyboardInterrupt):
        gdbench.sweep(dataset="breast_cancer", lr=1e-6, iterations=10**9)
    assert searches == [True]


def test_another_process_compiles_a_kernel_once(tmp_path, monkeypatch):
    (tmp_path / "noting.py").write_text(
        "import os\ndef note(): print(os.getpid(), file=open(__file__ + '.log', 'a'), flush=True)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(jit, "kernel_folder", lambda: tmp_path)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    before = set(threading.enumerate())
    for _ in range(2):
        jit.compile_meanwhile(importlib.import_module("noting").note)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    (process_id,) = (tmp_path / "noting.py.log").read_text().split()
    assert int(process_id) != os.getpid()
