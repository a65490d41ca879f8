"""Training on another device gets the CPU's numbers, and does not wait for it at each step."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import gdbench

torch = pytest.importorskip("torch")
from test_torch import BINARY, LABELS, X, Y, network  # noqa: E402

nn = torch.nn
pytestmark = pytest.mark.slow


def problem_of(kind):
    torch.manual_seed(0)
    if kind == "tensors":
        return gdbench.TorchModel(network(nn.BatchNorm1d(6)), nn.MSELoss(), X, Y, validation=(X, Y))
    if kind == "chances":
        return gdbench.TorchModel(nn.Sequential(network(), nn.Sigmoid()), nn.BCELoss(), X, BINARY)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, LABELS), 8, True)
    return gdbench.TorchModel(
        network(nn.Dropout(0.1), outputs=3),
        nn.CrossEntropyLoss(torch.tensor([1, 2, 3]).double()),
        data=loader,
        validation=loader,
        metrics={"hits": lambda model, b: (model(b[0]).argmax(1) == b[1]).double().mean()},
    )


def simulated_sweep(kind, **settings):
    """The table, and how often the sweep waited for the device."""
    from simulated_device import waits

    waits.clear()
    return gdbench.sweep(problem=problem_of(kind), device="simulated", **settings), len(waits)


@pytest.fixture(scope="module")
def elsewhere():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda kind, **settings: pool.submit(simulated_sweep, kind, **settings).result()


@pytest.mark.parametrize(
    ("kind", "optimizer"),
    [
        *(("tensors", name) for name in ("minibatch", "prodigy", "schedule_free")),
        ("chances", "momentum"),
        ("loader", "adam"),
        ("loader", "torch.optim.RMSprop"),
    ],
)
def test_a_device_gets_the_numbers_of_the_cpu(kind, optimizer, elsewhere):
    settings = {"optimizer": optimizer, "lr": [0.02, 1e200], "iterations": 20, "clip": [None, 1]}
    here = gdbench.sweep(problem=problem_of(kind), timing="solo", **settings)
    there, _ = elsewhere(kind, **settings)
    assert there.device[0] == "simulated" and there.error.isna().all()
    assert there.stable.tolist() == here.stable.tolist()
    np.testing.assert_allclose(there.weights[0], here.weights[0], rtol=1e-6, atol=1e-7)
    for column in ("lr_guide", "constant_loss", "final_loss", "validation_loss"):
        assert there[column][0] == pytest.approx(here[column][0], nan_ok=True), column


def test_a_device_is_not_waited_for_at_each_step(elsewhere):
    few, many = (elsewhere("loader", optimizer="adam", lr=0.01, iterations=n)[1] for n in (5, 205))
    assert many - few < 100
