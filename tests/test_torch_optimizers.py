"""Classes of torch.optim's kind, on modules and on the built-in models, and the rates to try."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, one, random_problem

import gdbench

torch = pytest.importorskip("torch")
from test_torch import X, Y, assert_same_weights, network, own_loop, squared_error  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.slow
PROBLEM = gdbench.TorchModel(network, nn.MSELoss(), X, Y)
TABLE = random_problem(11)


@pytest.mark.parametrize(
    ("dataset", "settings"),
    [
        (TABLE, {"model": "linear", "reduction": "half_sum", "l2": 0.3, "batch_size": 16}),
        (TABLE, {"model": "huber", "validation": 0.25}),
        ((TABLE[0], abs(TABLE[1]).round()), {"model": "poisson", "intercept": False}),
        (random_problem(3, classes=2), {"model": "logistic", "l2": 0.1, "dtype": "float32"}),
        (random_problem(3, classes=3), {"model": "softmax", "l2": 0.1, "clip": 0.1}),
        (TABLE, {"model": "mlp", "model.hidden": [4, 3], "l2": 0.01, "seed": 2}),
    ],
)
def test_a_class_on_a_built_in_model_gets_the_rules_numbers(dataset, settings):
    settings = settings | {"dataset": dataset, "lr": 0.05, "iterations": 30}
    theirs = one(optimizer="torch.optim.Adam", **{"optimizer.betas": [0.5, 0.9]}, **settings)
    ours = one(optimizer="adam", **{"optimizer.beta1": 0.5, "optimizer.beta2": 0.9}, **settings)
    rtol = 1e-3 if "dtype" in settings else 1e-7
    for column in ("weights", "curve_loss", "optimum_loss", "gap", "validation_loss"):
        np.testing.assert_allclose(theirs[column], ours[column], rtol=rtol, err_msg=column)


def test_a_line_search_is_charged_for_every_gradient():
    search = {"max_iter": 4, "line_search_fn": "strong_wolfe"}
    settings = {f"optimizer.{key}": value for key, value in search.items()}
    row = one(problem=PROBLEM, optimizer="torch.optim.LBFGS", lr=1, iterations=5, **settings)
    torch.manual_seed(0)
    model, calls = network(), []
    optimizer = torch.optim.LBFGS(model.parameters(), **search)

    def closure():
        optimizer.zero_grad()
        calls.append(squared_error(model, (X, Y)))
        calls[-1].backward()
        return calls[-1]

    for _ in range(5):
        optimizer.step(closure)
    assert_same_weights(row, model)
    assert row["gradient_evaluations"] == len(calls) > 20

    fit = one(dataset=TABLE, optimizer="torch.optim.LBFGS", lr=1, iterations=20)
    assert fit["outcome"] == "converged" and fit["evaluations_to_tol"] > 3 * fit["steps_to_tol"]


def test_a_class_for_matrices_leaves_the_rest_to_adamw():
    class Both:
        def __init__(self, model):
            matrices, rest = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
            self.parts = torch.optim.Muon(matrices, lr=0.02), torch.optim.AdamW(rest, lr=0.02)
            self.zero_grad = model.zero_grad

        def step(self):
            for part in self.parts:
                part.step()

    row = one(problem=PROBLEM, optimizer="torch.optim.Muon", lr=0.02, iterations=9)
    assert_same_weights(row, own_loop(network, [(X, Y)], Both, 9)[0])


class Averaged(torch.optim.SGD):
    """Like a schedule-free optimizer, it has other weights in evaluation mode."""

    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.is_training = False
        self.eval_scale = 1

    def _rescale(self, scale):
        for parameter in self.param_groups[0]["params"]:
            parameter.data *= scale / self.eval_scale
        self.eval_scale = scale

    def train(self):
        self._rescale(1)
        self.is_training = True

    def eval(self):
        self._rescale(0.5)
        self.is_training = False

    def step(self, closure=None):
        assert self.is_training
        return super().step(closure)


def test_a_class_with_modes_is_measured_in_evaluation_mode():
    row = one(problem=PROBLEM, optimizer=Averaged, lr=0.05, iterations=9)
    model, _ = own_loop(network, [(X, Y)], lambda m: torch.optim.SGD(m.parameters(), 0.05), 9)
    for parameter in model.parameters():
        parameter.data /= 2
    assert_same_weights(row, model)
    assert row["final_loss"] == pytest.approx(squared_error(model, (X, Y)).item())


def test_the_automatic_rates_reach_a_classs_default_and_are_few_if_costly():
    class Cautious(torch.optim.SGD):
        def __init__(self, params, lr=1.0):
            super().__init__(params, 1e-4 * lr)

    assert gdbench.sweep(problem=PROBLEM, optimizer=Cautious, iterations=1).lr.min() < 1
    wide = nn.Sequential(nn.Linear(3, 700), nn.ReLU(), nn.Linear(700, 700), nn.Linear(700, 1))
    problem = gdbench.TorchModel(wide, nn.MSELoss(), X.float(), Y.float())
    assert 12 <= len(gdbench.sweep(problem=problem, optimizer="adam", iterations=1)) <= 16


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(1, 8), nn.Linear(8, 1)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, batch_first=True)

    def forward(self, x):
        return self.head(self.layer(self.embed(x[:, :, None]))).sum(1)


def normalized():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))


@pytest.mark.parametrize(
    ("build", "scale", "optimizer"),
    [(normalized, 1000, "gd"), (Attending, 1, "gd"), (network, 100, "adam")],
)
def test_the_automatic_rates_go_from_crawling_to_failing(build, scale, optimizer):
    problem = gdbench.TorchModel(build, nn.MSELoss(), scale * X.float(), Y.float())
    table = gdbench.sweep(problem=problem, optimizer=optimizer, iterations=40)
    best = table.final_loss.idxmin()
    assert 3 < best < len(table) - 3 and table.final_loss[0] > 2 * table.final_loss[best]
    assert not table.stable.iloc[-1] or table.final_loss.iloc[-1] > 2 * table.final_loss[best]
    if optimizer == "gd":
        assert 1 / 30 < table.lr_guide[0] / table.lr[table.stable].max() < 3


@pytest.mark.parametrize("name", ["network", "cnn", "lstm", "language_model"])
def test_an_example_learns_at_a_good_rate_and_fails_at_a_high_one(name, cli):
    if name == "language_model":
        pytest.importorskip("transformers")
    path = Path(shutil.copy(ROOT / "examples" / f"torch_{name}.py", "."))
    (line,) = (line for line in path.read_text().splitlines() if line.startswith("gdbench "))
    table = cli(*shlex.split(line)[1:]).results
    assert table.final_loss.min() < 0.95 * table.constant_loss[0]
    assert not table.stable[table.lr == table.lr.max()].all()
