"""The lines of PyTorch that an answer prints, run in a plain loop."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import one, random_problem

import gdbench

pytestmark = pytest.mark.slow
STEPS = 40


def follow(lines, model, x, y):
    """Train as the lines and their comments say."""
    import torch

    names = {"torch": torch, "model": model, "x": x}
    before = [line for line in lines if "before backward" in line]
    between = [line for line in lines if "between backward" in line]
    exec("\n".join(line for line in lines if line not in before + between), names)
    kinds = torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler
    steppers = [value for kind in kinds for value in names.values() if isinstance(value, kind)]
    for _ in range(STEPS):
        model.zero_grad()
        names["loss"] = torch.nn.functional.mse_loss(model(names["x"]), y)
        exec("\n".join(before), names)
        names["loss"].backward()
        exec("\n".join(between), names)
        for stepper in steppers:
            stepper.step()
    return torch.nn.functional.mse_loss(model(names["x"]), y).item()


def printed(**settings):
    gdbench.sweep(**settings, iterations=STEPS, out="o")
    return json.loads(Path("o/sweep.json").read_text())["answers"][0]["code"]


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "momentum", "schedule": "cosine", "schedule.warmup": 7, "clip": 0.5},
        {"optimizer": "adamw", "schedule": "step", "schedule.step_size": 9, "schedule.gamma": 0.5},
        {"optimizer": "rmsprop", "schedule": "inverse_sqrt", "schedule.warmup": 5, "l2": 0.1},
        {"optimizer": "nesterov", "scale": "orthogonal", "schedule.warmup": 30},
        {"optimizer": "gd"},
    ],
    ids=lambda settings: settings["optimizer"],
)
@pytest.mark.parametrize("last", [1, 0], ids=["varying", "constant"])
def test_a_built_in_models_lines(settings, last):
    import torch

    x, y = random_problem(0)
    x = x * [1, 30, last] + 0.1
    command, *lines = printed(dataset=(x, y), **settings)
    trial = eval(command.replace("...", "(x, y)"), {"gdbench": gdbench, "x": x, "y": y}).iloc[0]
    model = torch.nn.Linear(3, 1, dtype=torch.float64)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    loss = follow(lines, model, torch.tensor(x), torch.tensor(y)[:, None])
    assert loss + trial.l2 / 2 * model.weight.square().sum().item() == pytest.approx(
        trial.final_loss
    )
    if last:  # Otherwise the two may turn the columns differently.
        np.testing.assert_allclose(abs(model.weight.detach()[0]), abs(trial.weights[:3]), rtol=1e-6)


@pytest.mark.parametrize("bias", [True, False])
def test_muons_lines(bias):
    import torch

    x, y = map(torch.tensor, random_problem(0))
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 8, bias), torch.nn.Tanh(), torch.nn.Linear(8, 1, bias)
    model = torch.nn.Sequential(*layers).double()
    problem = gdbench.TorchModel(model, torch.nn.MSELoss(), x, y[:, None])
    settings = {
        "problem": problem,
        "optimizer": "torch.optim.Muon",
        "lr": 0.05,
        "schedule": "cosine",
    }
    expected, (_, *lines) = one(**settings, iterations=STEPS)["final_loss"], printed(**settings)
    assert follow(lines, model, x, y[:, None]) == pytest.approx(expected)
