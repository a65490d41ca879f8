"""Programs with a known fault get its cause, its line and a cure; their sound twins no blame."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import gdbench
from benchmarks.faults import functions
from benchmarks.faults.data import table, tensors
from benchmarks.faults.program import BLAME, Program, programs_in
from gdbench.advice.diagnosis import layers

CASES = sorted((Path(__file__).parent / "cases" / "faults").glob("*.py"))


def case(name):
    names = runpy.run_path(str(CASES[0].with_stem(name)))
    return Program(names["make"], names["cause"], names["settings"], {})


def marked(path):
    return pytest.param(path.stem, marks=[pytest.mark.slow] if "torch" in path.read_text() else [])


def kinds(advice):
    return [finding["kind"] for finding in advice.findings]


def answer(advice):
    return advice._report.record["answers"][0]


def check(program):
    score = program.score()
    assert score.found == program.cause
    assert score.right_line is not False
    assert not score.twin_blamed


@pytest.mark.parametrize("name", [marked(path) for path in CASES])
def test_cases(name):
    program = case(name)
    budget = {"iterations": 200 if name == "broadcast" else 40}
    check(program._replace(settings=program.settings | budget))


@pytest.mark.parametrize("program", programs_in(functions), ids=lambda program: program.name)
def test_numpy_programs(program):
    check(program)


@pytest.mark.slow
def test_pytorch_programs():
    from benchmarks.faults import networks, sequences

    for program in programs_in(networks, sequences):
        first = program._replace(settings=program.settings | {"iterations": 30}).advise(False)
        assert kinds(first)[:1] == [program.cause], program.name
        assert program.where in (None, first.findings[0]["where"]), program.name


def test_a_rate_that_only_delays_the_nan_is_not_recommended():
    advice = case("zero_times_log_zero").advise(False)
    assert advice.recommended is None
    assert "The rate is not the cause" in str(advice)
    assert "edge" not in " ".join(answer(advice)["sentences"])
    assert "np.log(1 - p): the argument is exactly 0 in row 7" in advice.findings[0]["text"]
    (chart,) = answer(advice)["charts"]
    assert chart["marks"] == {"fails": 18}


def test_a_plain_sweep_checks_the_gradient(tmp_path):
    problem = case("sign").make(False)
    gdbench.sweep(problem=problem, optimizer="gd", lr=0.05, iterations=20, out=tmp_path / "out")
    assert "The gradient has the wrong sign" in (tmp_path / "out" / "sweep.json").read_text()


def test_a_far_start_is_cured_by_a_run():
    (finding, *_) = case("huge_start").advise(False).findings
    assert finding["cure"] == {"init": "zeros", "lr": 0.0001}


@pytest.mark.slow
def test_the_row_is_named_and_left_out():
    text = case("root_at_zero").advise(False).findings[0]["text"]
    assert "squares.sqrt(): the argument is exactly 0 in row 5" in text
    assert "backward pass" in text
    assert "Without row 5, adam at lr=0.01 takes the loss from" in text


@pytest.mark.slow
def test_sixteen_bits_are_cured_by_settings():
    (finding,) = case("half_adam").advise(False).findings
    assert finding["cure"] == {"dtype": "float32", "lr": 0.01}
    assert "in the update of step 1" in finding["text"]
    assert "optimizer.eps=0.0001, adam at lr=0.01 takes" in finding["text"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model.hidden": (4,) * 8, "model.activation": "sigmoid"}, "vanishing_gradient"),
        ({"model.activation": "relu", "init": "zeros"}, "dead_units"),
        ({"model.activation": "relu"}, None),
    ],
)
def test_a_built_in_network(settings, cause):
    advice = gdbench.advise(
        dataset="xor", model="mlp", optimizer="gd", lr=0.5, iterations=300, **settings
    )
    assert next((kind for kind in kinds(advice) if kind in BLAME), None) == cause


def test_the_sharpness_chart_of_a_quadratic_is_flat_at_its_curvature():
    curvatures = np.array([1.0, 3.0, 10.0])
    problem = gdbench.Function(lambda w: (curvatures @ w**2 / 2, curvatures * w), np.ones(3))
    advice = gdbench.advise(problem=problem, optimizer="gd", iterations=100)
    (chart,) = answer(advice)["charts"]
    recommended, failing, edge = (line["y"] for line in chart["series"])
    assert recommended == pytest.approx([10 * advice.recommended["lr"]] * 3, rel=1e-3)
    assert max(recommended) < edge[0] == 2 < failing[0] * 1.001


@pytest.mark.slow
def test_adams_scaled_sharpness_is_the_same_in_numpy_and_pytorch():
    import torch

    x, y, _ = table()
    start = np.full(4, 0.5)

    def module():
        layer = torch.nn.Linear(4, 1, bias=False, dtype=torch.float64)
        torch.nn.init.constant_(layer.weight, 0.5)
        return layer

    problems = (
        gdbench.Function(lambda w: (np.mean((x @ w - y) ** 2), x.T @ (x @ w - y) / 32), start),
        gdbench.TorchModel(module(), torch.nn.MSELoss(), torch.tensor(x), torch.tensor(y)[:, None]),
    )
    for problem in problems:
        advice = gdbench.advise(problem=problem, optimizer="adam", iterations=40)
        line, *_, edge = answer(advice)["charts"][-1]["series"]
        # Adam's first step divides by the size of the first gradient.
        scales = abs(x.T @ (x @ start - y) / 32) ** -0.5
        largest = np.linalg.eigvalsh(np.outer(scales, scales) * (x.T @ x / 32))[-1]
        assert line["y"][0] == pytest.approx(advice.recommended["lr"] * largest, rel=0.02)
        assert edge["y"][0] == pytest.approx(38)


def test_weights_that_are_all_zero_are_cured_by_a_random_start():
    advice = gdbench.advise(dataset="xor", model="mlp", init="zeros", optimizer="gd", lr=0.5)
    assert advice.findings[0]["cure"] == {"init": "random", "lr": 0.5}


def test_a_far_start_is_named_without_a_rate_too():
    problem = gdbench.Function(lambda w: (np.cosh(w - 3).sum() - 10, np.sinh(w - 3)), [40.0, 40.0])
    advice = gdbench.advise(problem=problem, optimizer=["gd", "adam"], iterations=300)
    assert kinds(advice)[:1] == ["bad_start"]


def test_a_harmless_overflow_is_not_blamed():
    x, _, sign = table()

    def objective(w):
        gate = 1 / (1 + np.exp(1e4 * x[:, 0]))
        root = np.sqrt(w @ w)
        return gate @ sign + root, w / root  # the fault

    program = Program(objective, "", {}, {})
    problem = gdbench.Function(objective, np.zeros(4))
    (finding,) = gdbench.advise(problem=problem, optimizer="gd", lr=0.1, iterations=10).findings
    assert (finding["kind"], finding["where"]) == ("unsafe_arithmetic", program.where)


def test_noise_that_is_added_to_a_gradient_is_no_fault():
    rng = np.random.default_rng(0)

    def advise(factor, noise):
        problem = gdbench.Function(
            lambda w: (w @ w, factor * w + rng.normal(0, noise, 3)), [1.0] * 3
        )
        return gdbench.advise(problem=problem, optimizer="gd", lr=0.1, iterations=30)

    assert "wrong_gradient" not in kinds(advise(2, noise=0.3))
    assert kinds(advise(-2, noise=1e-4)) == ["wrong_gradient"]


def test_an_unlucky_seed_is_named():
    advice = gdbench.advise(
        dataset="xor",
        model="mlp",
        optimizer="gd",
        lr=0.5,
        iterations=600,
        seed=range(8),
        **{"model.hidden": 2},
    )
    (finding,) = (f for f in advice.findings if f["kind"] == "unlucky_start")
    own = advice.table[advice.table["lr"] == 0.5].set_index("seed")["final_loss"]
    assert own[finding["cure"]["seed"]] < own.max() / 5


def test_unlucky_seeds_are_named_without_a_rate_too():
    network = {"model": "mlp", "model.hidden": 2, "model.activation": "relu"}
    advice = gdbench.advise(
        dataset="xor", optimizer="gd", iterations=500, seed=range(10), **network
    )
    assert "unlucky_start" in kinds(advice)


@pytest.mark.slow
def test_gradients_that_nothing_uses_are_not_stale():
    import torch

    x, y, _ = tensors()

    def train(lr):
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1))
        optimizer = torch.optim.SGD(model[1].parameters(), lr)
        while True:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            yield loss.item()

    assert not BLAME.intersection(kinds(gdbench.advise(problem=gdbench.Loop(train), iterations=20)))


def test_an_operation_that_fails_only_after_the_last_step_is_named():
    def objective(w):
        return w[0] + 0 * np.log(w[0]), np.ones(1)  # the fault

    problem = gdbench.Function(objective, [1.0])
    (finding,) = gdbench.advise(problem=problem, optimizer="gd", lr=0.015, iterations=50).findings
    assert finding["where"] == Program(objective, "", {}, {}).where
    assert "(at step 67). The run reaches that step only if" in finding["text"]


def test_the_cure_of_a_high_rate_is_the_best_lower_one():
    curvatures = np.array([1.0, 0.5])
    problem = gdbench.Function(lambda w: (curvatures @ w**2 / 2, curvatures * w), [1e3, 1e3])
    rates = [1.0, 1.7, 3.0]
    (finding,) = gdbench.advise(problem=problem, optimizer="gd", lr=rates, iterations=12).findings
    # Each step multiplies the two weights by 1 - lr and 1 - lr / 2.
    assert finding["kind"] == "rate"
    assert 1 <= finding["cure"]["lr"] <= 1.6


def test_a_seed_that_fails_gets_the_best_rate_of_another_seeds_grid():
    def train(lr, seed):
        w, curvature = 1.0, 1 + seed
        while True:
            yield curvature * w * w / 2
            w -= lr * curvature * w

    problem = gdbench.Loop(train)
    advice = gdbench.advise(problem=problem, lr=[0.001, 1.5], seed=[0, 1], iterations=40)
    assert kinds(advice)[0] == "rate"
    assert advice.findings[0]["cure"]["lr"] > 0.1


@pytest.mark.slow
def test_the_spread_of_a_last_batch_of_one_row_is_unsafe_arithmetic():
    import torch

    x, y, _ = tensors()

    def step(model, batch):
        outputs = model(batch[0])
        return ((outputs - batch[1]) ** 2).mean() + 0.1 * outputs.std()  # the fault

    data = list(zip(x.split(len(x) - 1), y.split(len(x) - 1), strict=True))
    problem = gdbench.TorchModel(lambda: torch.nn.Linear(4, 1), step=step, data=data)
    (finding,) = gdbench.advise(problem=problem, optimizer="gd", lr=0.1, iterations=10).findings
    assert finding["kind"] == "unsafe_arithmetic"
    assert finding["where"] == Program(step, "", {}, {}).where
    assert "has one row" in finding["text"]


@pytest.mark.slow
def test_an_absurd_first_gradient_is_not_taken_for_the_clipping_norm():
    import torch

    x, y, _ = tensors()

    def network():
        blocks = [torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()) for _ in range(7)]
        for block in blocks:
            torch.nn.init.constant_(block[0].weight, 2.0)
        return torch.nn.Sequential(*blocks, torch.nn.Linear(4, 1))

    problem = gdbench.TorchModel(network, torch.nn.MSELoss(), x, y)
    (finding, *_) = gdbench.advise(problem=problem, optimizer="gd", lr=0.1, iterations=20).findings
    assert "with clip=1," in finding["text"]


def test_a_saturated_unit_is_not_said_to_pass_no_gradient():
    layer = layers.Layer("1")
    layer.see("tanh", np.full((4, 2), 0.98))
    assert "little gradient passes" in layers.dead_units(layer, 10, from_start=True).evidence
