"""A user's own loop, seen through the losses that it yields."""

import math
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers import one

import gdbench
from gdbench import Loop
from gdbench.plan import spelling
from gdbench.plan.outline import advice_outline, outline
from gdbench.plan.overrides import parse
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request
from gdbench.session.progress import Bar


def descend(lr, iterations, curvature=1.0):
    """Its loss at step t is (1 - 2 lr curvature)^2t, so the edge is 1 / curvature."""
    w = np.float64(1)
    for _ in range(iterations + 1):
        yield w * w
        w -= lr * 2 * curvature * w


def sweep(train, **settings):
    return gdbench.sweep(problem=Loop(train), **{"lr": 0.1, "iterations": 20} | settings)


def test_the_first_loss_is_step_0_and_verdicts_follow_theory():
    table = sweep(descend, lr=[1e-4, 0.1, 1.1, 1e6], iterations=100)
    assert table.outcome.tolist() == ["slow", "converged", "diverging", "non_finite"]
    assert table.curve_loss[1] == pytest.approx(0.64 ** table.curve_steps[1])
    assert table.curve_steps[1][[0, -1]].tolist() == [0, 100]
    assert table.non_finite_step[3] == math.ceil(math.log(np.finfo(float).max, (2e6 - 1) ** 2))


@pytest.mark.parametrize(("extra", "last"), [(1, 20), (0, 19), (-12, 7), (10**9, 20)])
@pytest.mark.parametrize("wrap", [float, np.float64, np.atleast_1d])
def test_it_may_yield_more_or_fewer_losses(extra, last, wrap):
    def train(lr, seed, iterations):
        yield from (wrap(0.9**t) for t in range(iterations + extra))

    assert sweep(train).final_loss[0] == 0.9**last


def test_it_may_return_a_list_and_is_told_each_budget():
    table = sweep(lambda lr, iterations: [1 / iterations] * iterations, iterations=[10, 40])
    assert table.final_loss.tolist() == [0.1, 0.025]


def raises(loss):
    raise RuntimeError


@pytest.mark.parametrize("on_nan", [raises, lambda loss: None])
def test_a_loop_that_ends_itself_on_nan_is_not_finite(on_nan):
    def train(lr, seed, iterations):
        for step in range(iterations):
            loss = np.log(np.float64(6.5 - step)) + 5
            if np.isnan(loss):
                on_nan(loss)
                return
            yield loss

    row = sweep(train).iloc[0]
    assert (row.outcome, row.nan_step) == ("non_finite", 7)


def test_another_failure_is_an_error_of_that_trial_and_the_loop_is_closed():
    ended = []

    def train(lr, iterations):
        best = math.inf
        try:
            for step in range(10**9):
                yield min(best, 0.5**step)
                if lr > 1:
                    raise SystemExit(3)
        finally:
            ended.append(lr)

    table = sweep(train, lr=[0.1, 2])
    assert table.outcome[0] != "error" and "sys.exit(3)" in table.error[1]
    assert {0.1, 2} <= set(ended)


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda lr: 1.0, "must yield its losses"),
        (lambda lr: [], "gave no loss"),
        (lambda lr: [np.ones(3)], r"one number.*shape \(3,\)"),
        (lambda lr: [{"loss": 1}], "one number"),
        (lambda rate: [1], "argument named lr"),
        (lambda lr, width: [1], "Give optimizer.width=VALUE"),
        (descend(0.1, 1), "without calling it"),
    ],
)
def test_a_mistake_gets_a_message(train, message):
    with pytest.raises(gdbench.InputError, match=message):
        sweep(train)


def test_a_loop_that_trains_one_model_throughout_is_refused():
    w = np.ones(1)

    def train(lr, iterations):
        for _ in range(iterations):
            yield w @ w
            w[:] -= lr * 2 * w

    with pytest.raises(gdbench.InputError, match="inside the function"):
        sweep(train)


@pytest.mark.parametrize("key", ["curvature", "optimizer.curvature", "problem.curvature"])
def test_further_arguments_are_settings(key):
    table = sweep(descend, iterations=1, **{key: [1, 2]})
    assert table["optimizer.curvature"].tolist() == [1, 2]
    assert table.final_loss.tolist() == pytest.approx([0.8**2, 0.6**2])
    assert table.trial_id.nunique() == 2


def test_an_argument_may_have_a_name_that_gdbench_has_no_use_for():
    def train(lr, batch_size=1, optimizer="sgd", widths=(1, 1), tol=7):
        yield batch_size * len(optimizer) * sum(widths) * tol

    table = sweep(train, batch_size=2, optimizer=["adam", "lbfgs"], widths=[2, 3], tol=0.5)
    assert table.final_loss.tolist() == [2 * 4 * 5 * 7, 2 * 5 * 5 * 7]


@pytest.mark.parametrize(
    "settings",
    [{"optimizer": "adam"}, {"clip": 1}, {"schedule": "cosine"}, {"optimizer.eps": 1}, {"l2": 1}],
)
def test_settings_that_cannot_apply_are_refused(settings):
    with pytest.raises(gdbench.InputError, match=r"does not apply to a Loop.*optimizer.curvature"):
        sweep(descend, **settings)


def test_seeds_count_only_where_they_can_matter():
    def globally(lr, iterations):
        total = 0.0
        for _ in range(iterations):
            total += np.random.rand()
            yield 1.0
        yield total

    def late(lr, seed, iterations):
        yield from [1.0] * iterations + [seed]

    assert len(sweep(descend, seed=[0, 1])) == 1
    assert sweep(late, seed=[0, 1]).final_loss.tolist() == [0, 1]
    np.random.seed(7)
    table = sweep(globally, seed=[0, 1], iterations=3000)
    assert np.random.rand() == np.random.RandomState(7).rand()
    totals = [np.random.RandomState(seed).rand(3000).sum() for seed in (0, 1)]
    assert table.peak_loss.tolist() == pytest.approx(totals)


def test_a_loop_that_no_seed_repeats_is_never_reused():
    def train(lr):
        yield np.random.default_rng().random()

    assert sweep(train).trial_id[0] != sweep(train).trial_id[0]
    assert sweep(descend).trial_id[0] == sweep(descend).trial_id[0]


def test_a_loop_keeps_its_own_folder():
    Path("inner").mkdir()
    Path("inner/loss.txt").write_text("3")
    here = Path.cwd()

    def train(lr, iterations):
        import os

        os.chdir("inner")
        for _ in range(iterations):
            yield float(Path("loss.txt").read_text())

    assert sweep(train, lr=[1, 2]).final_loss.tolist() == [3, 3] and Path.cwd() == here


def test_advice_finds_the_edge_of_the_loop_alone():
    plan = advice_outline(Request.from_keywords({"problem": Loop(descend)}))
    assert [grid.optimizer.name for grid in plan.grids] == ["loop"] and not plan.names_seeds
    advice = gdbench.advise(problem=Loop(descend), curvature=4, iterations=200)
    stable = advice.table[advice.table.stable]
    assert 0.2 < stable.lr.max() <= 0.2501 and advice.recommended["lr"] < 0.25


def test_the_command_that_repeats_a_trial():
    Path("p.py").write_text(
        "import gdbench\n"
        "def train(lr, width, optimizer='sgd', label='a', sizes=(1, 2), rate=0.5): yield width\n"
        "problem = gdbench.Loop(train)"
    )
    words = ["problem=p.py", "lr=1", "width=3", "optimizer=adam", "label='1'", "sizes=[4]"]
    request = parse(words)
    request.words = words
    planner = Planner(outline(request))
    (trial,) = planner.trials()
    varied = planner.variation(trial.setup, {"rate": 2}).trial(1.0, 5)
    assert varied.setup.hyperparameters["rate"] == 2
    for own in (trial, varied):
        command = shlex.split(spelling.repeat(own, planner.outline))
        assert [t.id for t in Planner(outline(parse(command[1:]))).trials()] == [own.id]


@pytest.mark.slow
def test_a_torch_loop_yields_tensors_and_gets_its_seed():
    import torch

    def train(lr, iterations):
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr)
        for _ in range(iterations + 1):
            loss = model(torch.randn(8, 2)).square().mean()
            yield loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    row = one(problem=Loop(train), lr=0.1, iterations=30, seed=5)
    torch.manual_seed(5)
    last_eighth = [loss.item() for loss in train(0.1, 30)][-3:]
    assert row["final_loss"] == pytest.approx(np.mean(last_eighth))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_the_callers_mode_does_not_reach_a_loop(mode):
    import torch

    def train(lr, iterations):
        w = torch.ones(1, requires_grad=True)
        for _ in range(iterations + 1):
            loss = (w * w).sum()
            (gradient,) = torch.autograd.grad(loss, w)
            yield loss
            w = w - lr * gradient

    with getattr(torch, mode)():
        table = gdbench.sweep(problem=gdbench.Loop(train), lr=0.25, iterations=3)
        assert not torch.is_grad_enabled()
    assert table.final_loss[0] == 0.5**6


def test_a_loop_that_ends_early_is_judged_by_its_own_steps():
    def train(lr):
        w = 1.0
        for _ in range(12):
            yield 1 + w * w
            w -= 2 * lr * w

    table = gdbench.sweep(problem=gdbench.Loop(train), lr=[0.1, 1.5], iterations=1000)
    assert table.outcome.tolist() == ["slow", "diverging"] and table.curve_steps[0][-1] == 11
    text = " ".join(gdbench.advise(problem=gdbench.Loop(train)).text.split())
    assert "In 11 steps" in text and "000 steps" not in text


def test_a_search_has_one_bar_that_ends_near_its_end_and_names_the_best_rate(monkeypatch):
    def train(lr, seed, iterations):
        generator, weight = np.random.default_rng(seed), 5.0
        for _ in range(iterations):
            seen = weight + 0.1 * generator.normal()
            yield seen * seen
            weight -= 2 * lr * seen

    shown = []
    monkeypatch.setattr(Bar, "show", lambda bar, share: shown.append((bar.label, share)))
    rate = gdbench.advise(problem=gdbench.Loop(train), iterations=100).recommended["lr"]
    labels, shares = zip(*shown, strict=True)
    assert list(shares) == sorted(shares) and 0.7 < shares[-1] < 1
    assert (labels[0], labels[-1]) == ("Searching", f"Searching (best so far: lr={rate:g})")
