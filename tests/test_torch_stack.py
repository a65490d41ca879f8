"""Trials that advance together get the numbers that each gets alone."""

import dataclasses
import shutil

import numpy as np
import pytest
from helpers import ROOT

import gdbench
from gdbench.engines.blocks import make_blocks
from gdbench.optimizers import catalog
from gdbench.plan.outline import outline
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request

torch = pytest.importorskip("torch")
from test_torch import BATCHES, BINARY, LABELS, X, Y, network, seeded, squared_error  # noqa: E402, F401

from gdbench.engines.pytorch import fallback, pace, stack  # noqa: E402
from gdbench.engines.pytorch.learner import Learner  # noqa: E402

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def stacked(monkeypatch):
    updates, update, timed = [], stack.Stack.update, pace._timed

    def counted(self):
        if self._budget != 10:
            updates.append(len(self._clips))
        update(self)

    monkeypatch.setattr(stack.Stack, "update", counted)
    monkeypatch.setattr(pace, "_timed", lambda *a: (pace.Timing(1e-3, 0), timed(*a)[1]))
    return updates


def agreeing(rtol=1e-7, **settings):
    """The table of a sweep, which has been held against the same trials run one by one."""
    settings = {"lr": [0.003, 0.01, 0.03], "iterations": 12} | settings
    together, alone = gdbench.sweep(**settings), gdbench.sweep(timing="solo", **settings)
    assert together.outcome.tolist() == alone.outcome.tolist()
    assert together.error.isna().tolist() == alone.error.isna().tolist()
    scores = [name for name in together if name.startswith("validation_")]
    for name in ("weights", "curve_loss", "curve_gradient_norm", "nan_step", "epochs", *scores):
        for ours, theirs in zip(together[name], alone[name], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol / 100, err_msg=name)
    return together


@pytest.mark.parametrize(
    "name", [*catalog.built_in_names(), "torch.optim.AdamW", "torch.optim.SGD"]
)
def test_every_rule(name, stacked):
    problem = gdbench.TorchModel(network, nn.MSELoss(), X, Y)
    agreeing(problem=problem, optimizer=name, schedule="cosine", clip=[0.5, 2])
    assert stacked == [6] * 12


def test_batch_norm_groups_accumulation_and_hyperparameters(stacked):
    def groups(model):
        first = {"params": model[0].parameters(), "weight_decay": 0, "lr_scale": 0.1}
        return [{"params": model[1:].parameters()}, first]

    problem = gdbench.TorchModel(
        lambda: network(nn.Tanh(), nn.BatchNorm1d(6)),
        nn.MSELoss(),
        data=torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, Y), 16, shuffle=True),
        validation=(X, Y),
        metrics={"error": lambda model, batch: squared_error(model, batch).item() ** 0.5},
        groups=groups,
    )
    settings = {"optimizer.weight_decay": [0.1, 1], "accumulate": 2, "iterations": [5, 12]}
    table = agreeing(problem=problem, optimizer="adamw", **settings)
    assert stacked == [6] * 12 and table.validation_error.notna().all()


def test_dropout_and_checkpoints(stacked):
    problem = gdbench.TorchModel(lambda: network(nn.Dropout(0.3)), nn.MSELoss(), X, Y)
    agreeing(problem=problem, optimizer="adam", batch_size=16, seed=[1, 2])
    assert stacked == [3] * 24


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(3, 8), nn.Linear(8, 3, bias=False)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.1, batch_first=True)
        self.mix, self.head.weight = nn.Conv1d(4, 4, 3, padding=1), self.embed.weight

    def forward(self, tokens):
        return self.head(self.mix(self.layer(self.embed(tokens))).mean(1))


def test_attention_convolution_and_tied_weights(stacked):
    tokens = LABELS.view(10, 4)
    problem = gdbench.TorchModel(
        lambda: Attending().double(), F.cross_entropy, tokens, tokens[:, 0]
    )
    agreeing(problem=problem, batch_size=5)
    assert stacked == [3] * 12


class Remembering(nn.Module):
    """Uses all that a recurrent layer returns, and gives it a start that is trained."""

    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(3, 4, **options)
        ways = 2 if self.layer.bidirectional else 1
        self.start = nn.Parameter(torch.randn(ways * self.layer.num_layers, 1, 4))

    def forward(self, x):
        start = self.start.repeat(1, x.shape[0 if self.layer.batch_first else 1], 1)
        is_lstm = isinstance(self.layer, nn.LSTM)
        outputs, ends = self.layer(x, (start, -start) if is_lstm else start)
        parts = [outputs, *ends] if is_lstm else [outputs, ends]
        values = torch.cat([part.flatten() for part in parts])
        return values * torch.linspace(0, 1, len(values))


@pytest.mark.parametrize(
    ("kind", "options", "lanes"),
    [
        (nn.LSTM, {"batch_first": True}, 3),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "bias": False}, 3),
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "batch_first": True}, 3),
        (nn.RNN, {}, 3),
        (nn.RNN, {"nonlinearity": "relu"}, 3),
        (nn.GRU, {"num_layers": 2, "dropout": 0.5}, 1),
    ],
)
def test_recurrent_layers(kind, options, lanes, stacked):
    problem = gdbench.TorchModel(
        lambda: Remembering(kind, **options).double(),
        step=lambda model, batch: (model(batch) - 0.3).square().mean(),
        data=[X.view(5, 8, 3), X.view(10, 4, 3)],
    )
    agreeing(problem=problem, optimizer="adam")
    assert set(stacked) == {lanes}


def test_lost_lanes_are_dropped(stacked):
    problem = gdbench.TorchModel(lambda: nn.Linear(3, 1).double(), nn.MSELoss(), data=BATCHES)
    table = agreeing(problem=problem, lr=[0.01, 0.1, 1e60, 1e200], iterations=[20, 60])
    assert table.outcome.tolist()[4:] == ["non_finite"] * 4
    assert (stacked[0], stacked[-1]) == (4, 2)


def test_state_that_python_holds_is_followed(stacked):
    class Annealed(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.calls = network(), 0

        def forward(self, x):
            self.calls += self.training
            return self.body(x) * (1 if self.calls < 8 else 2)

    agreeing(problem=gdbench.TorchModel(Annealed, nn.MSELoss(), X, Y))
    noisy = gdbench.TorchModel(network, lambda z, y: F.mse_loss(z, y) * np.random.rand(), X, Y)
    agreeing(problem=noisy)
    assert stacked == [3] * 24


@pytest.mark.parametrize("optimizer", ["adam", "schedule_free", "prodigy"])
def test_code_that_branches_on_its_values_runs_one_by_one(optimizer, stacked):
    def step(model, batch):
        loss = squared_error(model, batch)
        return loss if loss > 1 else 2 * loss

    problem = gdbench.TorchModel(lambda: network(nn.Dropout()), step=step, x=X, y=Y)
    agreeing(problem=problem, optimizer=optimizer, clip=[1, 2], accumulate=2)
    assert set(stacked) == {1}


def test_a_module_that_replaces_its_weights_is_followed(stacked):
    def step(model, batch):
        model[0].weight.data = model[0].weight.data.clamp(-0.3, 0.3)
        return squared_error(model, batch)

    agreeing(problem=gdbench.TorchModel(network, step=step, data=BATCHES), clip=[1, 2])


def test_a_stack_that_fails_on_its_way_is_taken_apart(stacked):
    def step(model, batch):
        loss = squared_error(model, batch)
        if batch[2] == "check" and loss > 1e6:
            raise ValueError("too high")
        return loss

    data = [(X, Y, "check" if place == 7 else "") for place in range(8)]
    problem = gdbench.TorchModel(network, step=step, data=data, validation=data[:1])
    table = agreeing(problem=problem, lr=[0.01, 0.1, 30], iterations=[4, 12])
    assert stacked and table.error.notna().tolist() == [False] * 5 + [True]


def test_a_loss_that_rejects_nan_ends_only_its_own_lane(stacked):
    def build():
        return nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1), nn.Sigmoid())

    problem = gdbench.TorchModel(build, nn.BCELoss(), X.float(), BINARY.float())
    table = agreeing(1e-3, problem=problem, lr=[0.01, 0.1, 1e30])
    assert table.stable.tolist() == [True, True, False] and table.outcome[2] == "non_finite"


def test_binary_entropy_can_be_kept_from_nan():
    """As it is on a GPU, where torch's own refusal would end all later trials."""
    given = gdbench.TorchModel(nn.Sequential(network(), nn.Sigmoid()), nn.BCELoss(), X, BINARY)
    problem = given.as_problem("", "cpu", 0)
    problem.recipe = dataclasses.replace(problem.recipe, guards_entropy=True)
    training = problem.training()
    assert training.loss_of((X, BINARY)) == given.loss(given.module(X), BINARY)
    assert training.loss_of((X * np.nan, BINARY)).isnan()


def test_a_launcher_runs_stacks(cli):
    shutil.copy(ROOT / "examples" / "torch_network.py", ".")
    words = (
        "problem=torch_network.py",
        "optimizer=rmsprop",
        "lr=1e-4,2e-4,3e-4,4e-4",
        "iterations=9",
    )
    launched = cli(*words, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "shards=1").results
    np.testing.assert_allclose(
        launched.final_loss, cli(*words, "timing=solo").results.final_loss, rtol=1e-4
    )


def test_a_device_that_is_not_asked_at_each_step_gives_the_same_steps(monkeypatch):
    """The CPU takes a GPU's path, on which the weights are looked at after the stretch."""
    problem = gdbench.TorchModel(nn.Linear(3, 1).double(), nn.MSELoss(), data=BATCHES)
    settings = {"problem": problem, "lr": [0.1, 1e60], "iterations": 30, "timing": "solo"}
    asked, start = gdbench.sweep(**settings), Learner.__init__

    def as_on_a_gpu(self, *arguments):
        start(self, *arguments)
        self._device = "cuda"

    monkeypatch.setattr(Learner, "__init__", as_on_a_gpu)
    columns = ["outcome", "nan_step", "non_finite_step", "final_loss"]
    assert gdbench.sweep(**settings)[columns].equals(asked[columns]) and asked.nan_step[1] < 30


def planned(**settings):
    return Planner(outline(Request.from_keywords(settings))).trials()


def test_a_block_takes_about_ten_seconds_at_most(stacked, monkeypatch):
    monkeypatch.setattr(pace.Pace, "timing", lambda _, lanes: pace.Timing(1e-3 + 1e-4 * lanes, 0))
    problem, rates = gdbench.TorchModel(network, nn.MSELoss(), X, Y), np.geomspace(1e-3, 1, 32)
    sizes = {
        budget: [len(b.trajectories) for b in make_blocks(trials, 1)]
        for budget in (100, 5000)
        for trials in [planned(problem=problem, lr=rates, iterations=budget)]
    }
    assert sizes == {100: [32], 5000: [8] * 4}


def test_abandoned_lanes_are_left_out(stacked):
    trials = planned(problem=gdbench.TorchModel(network, nn.MSELoss(), X, Y), lr=[0.01, 0.02, 0.03])
    (block,) = make_blocks(trials, 1)
    whole, pruned = (fallback.StackRunner(block, None) for _ in range(2))
    whole.advance(3), pruned.advance(3)
    pruned.abandon(np.array([1]))
    expected, trace = whole.advance(9), pruned.advance(9)
    assert trace.runs.tolist() == [0, 2]
    np.testing.assert_allclose(trace.loss.values, expected.loss.values[:, [0, 2]])


@needs_gpu
@pytest.mark.parametrize("name", ["momentum", "adam", "minibatch", "prodigy", "schedule_free"])
def test_a_gpu_gets_the_numbers_of_the_cpu(name):
    problem = gdbench.TorchModel(network(), nn.MSELoss(), X, Y)
    settings = {"optimizer": name, "lr": [0.02, 1e200], "iterations": 60, "clip": [None, 1]}
    cpu, gpu = (gdbench.sweep(problem=problem, device=d, **settings) for d in ("cpu", "cuda"))
    assert gpu.outcome.tolist() == cpu.outcome.tolist() and gpu.device[0] == "cuda"
    np.testing.assert_allclose(gpu.weights[0], cpu.weights[0], rtol=1e-7)
    for column in ("lr_guide", "constant_loss"):
        assert gpu[column][0] == pytest.approx(cpu[column][0])


@needs_gpu
@pytest.mark.parametrize("autocast", ["bfloat16", "float16"])
def test_autocast_on_a_gpu_follows_the_users_loop(autocast):
    model, x, y = (thing.float().cuda() for thing in (network(), X, 30 * Y))
    problem = gdbench.TorchModel(model, nn.MSELoss(), x, y)
    table = gdbench.sweep(problem=problem, lr=[1e-3, 2e-3], iterations=20, autocast=autocast)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler("cuda", enabled=autocast == "float16")
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cuda", getattr(torch, autocast)):
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    assert table.device[0] == "cuda" and table.stable.all()
    np.testing.assert_allclose(table.weights[0], weights, atol=0.02)
