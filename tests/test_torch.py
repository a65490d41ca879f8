"""A trial on a PyTorch model is what the user's own loop would do."""

import copy
import itertools

import numpy as np
import pytest
from helpers import one, random_problem

import gdbench
from gdbench.engines.lanes import sampler
from gdbench.optimizers import catalog
from gdbench.results.table import to_rows
from gdbench.search.rates import columns_of, learned

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
DataLoader, TensorDataset = torch.utils.data.DataLoader, torch.utils.data.TensorDataset
pytestmark = pytest.mark.slow

X, Y = (torch.tensor(part) for part in random_problem(11))
Y = Y[:, None]
LABELS = torch.tensor(random_problem(11, classes=3)[1]).long()
BATCHES = list(zip(X.split(16), Y.split(16), strict=True))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(*middle, outputs=1):
    return nn.Sequential(nn.Linear(3, 6), *middle, nn.Tanh(), nn.Linear(6, outputs)).double()


def squared_error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def flat(model):
    return torch.cat([p.detach().flatten() for p in model.parameters() if p.requires_grad]).numpy()


def own_loop(build, data, make_optimizer, steps, step=squared_error, seed=0, accumulate=1):
    """The model and the losses of the loop that a user would write."""
    torch.manual_seed(seed)
    np.random.seed(seed)
    model, losses = build(), []
    optimizer = make_optimizer(model)
    batches = itertools.chain.from_iterable(itertools.repeat(data))
    for _ in range(steps):
        optimizer.zero_grad()
        for batch in itertools.islice(batches, accumulate):
            loss = step(model, batch)
            (loss / accumulate).backward()
            losses.append(loss.item())
        optimizer.step()
    return model, losses


def adam(lr):
    return lambda model: torch.optim.Adam(model.parameters(), lr=lr)


def assert_same_weights(row, model):
    np.testing.assert_allclose(row["weights"], flat(model), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", [*catalog.built_in_names(), "minibatch"])
def test_a_linear_module_gets_the_built_in_models_numbers(name):
    settings = {"optimizer": name, "lr": 0.02, "iterations": 40, "init": "zeros", "seed": 3}
    problem = gdbench.TorchModel(nn.Linear(3, 1).double(), nn.MSELoss(), X, Y)
    table = X.numpy(), Y[:, 0].numpy()
    compiled, stepped = one(dataset=table, **settings), one(problem=problem, **settings)
    np.testing.assert_allclose(stepped["weights"], compiled["weights"], rtol=1e-7)
    for column in ("final_loss", "constant_loss", "epochs", "gradient_evaluations"):
        assert stepped[column] == pytest.approx(compiled[column]), column
    assert stepped["lr_guide"] == pytest.approx(one(dataset=table, lr=1)["lr_limit"], rel=0.01)


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return X[row] + 0.1 * torch.randn(3) + 0.1 * np.random.rand(), Y[row]


class Streamed(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        BATCHES,
        DataLoader(TensorDataset(X, Y), 16, shuffle=True, drop_last=True),
        DataLoader(Jittered(), 16, shuffle=True),
        DataLoader(Jittered(), 16, shuffle=True, num_workers=1, persistent_workers=True),
        DataLoader(Streamed(), 16),
    ],
    ids=["list", "shuffled", "augmented", "workers", "iterable"],
)
def test_batches_dropout_and_batch_norm_follow_the_users_loop(data):
    def build():
        return network(nn.Tanh(), nn.BatchNorm1d(6), nn.Dropout(0.2))

    problem = gdbench.TorchModel(build, nn.MSELoss(), data=data, validation=(X, Y))
    table = gdbench.sweep(problem=problem, optimizer="adam", lr=[0.01, 0.03], epochs=4, seed=5)
    steps = 4 * sum(1 for _ in copy.copy(data))
    for row in table.to_dict("records"):
        model, losses = own_loop(build, copy.copy(data), adam(row["lr"]), steps, seed=5)
        assert row["iterations"] == steps and row["curve_loss"][0] == pytest.approx(losses[0])
        assert_same_weights(row, model)
        assert row["validation_loss"] == pytest.approx(squared_error(model.eval(), (X, Y)).item())


def test_dict_batches_groups_accumulation_and_metrics():
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = network(outputs=3)
            self.body[0].bias.requires_grad = False

        def forward(self, features, labels):
            logits = self.body(features)
            return {"logits": logits, "loss": F.cross_entropy(logits, labels)}

    def step(model, batch):
        return model(**batch)["loss"]

    def accuracy(model, batch):
        return (model(**batch)["logits"].argmax(1) == batch["labels"]).double().mean()

    def groups(model, key="lr_scale", scale=0.1):
        first = {"params": model.body[0].parameters(), "weight_decay": 0, key: scale}
        return [first, {"params": model.body[2].parameters()}]

    whole = {"features": X, "labels": LABELS}
    data = [{key: rows[at : at + 16] for key, rows in whole.items()} for at in (0, 16, 32)]
    problem = gdbench.TorchModel(
        Classifier, step=step, data=data, validation=data, metrics={"hits": accuracy}, groups=groups
    )
    row = one(problem=problem, optimizer="adamw", lr=0.05, iterations=9, accumulate=2)
    model, _ = own_loop(
        Classifier, data, lambda m: torch.optim.AdamW(groups(m, "lr", 0.005), 0.05), 9, step, 0, 2
    )
    assert_same_weights(row, model)
    assert row["validation_hits"] == pytest.approx(accuracy(model, whole).item())
    assert row["validation_loss"] == pytest.approx(step(model, whole).item())
    assert (row["gradient_evaluations"], row["epochs"]) == (18, 6)
    shares = LABELS.bincount() / len(LABELS)
    assert row["constant_loss"] == pytest.approx(-(shares * shares.log()).sum().item(), rel=1e-5)


@pytest.mark.parametrize("form", ["module", "lambda", "backbone"])
def test_the_users_objects_are_left_alone(form):
    torch.manual_seed(1)
    kept, generator = network(), torch.Generator().manual_seed(7)
    module = {
        "module": kept,
        "lambda": lambda: kept,
        "backbone": lambda: nn.Sequential(kept, nn.Linear(1, 1).double()),
    }[form]
    data = DataLoader(TensorDataset(X, Y), 16, shuffle=True, generator=generator)
    before = flat(kept), generator.get_state(), torch.get_rng_state()
    problem = gdbench.TorchModel(module, nn.MSELoss(), data=data)
    table = gdbench.sweep(problem=problem, lr=[0.01, 0.02, 1e30], iterations=30)
    assert table.outcome.iloc[-1] == "non_finite"
    assert (flat(kept) == before[0]).all() and all(p.grad is None for p in kept.parameters())
    assert generator.get_state().equal(before[1]) and torch.get_rng_state().equal(before[2])
    build = (lambda: kept) if form == "module" else module
    model, _ = own_loop(build, data, lambda m: torch.optim.SGD(m.parameters(), 0.02), 30)
    assert_same_weights(table.iloc[1], model)


def test_hooks_on_gradients_are_kept():
    model = network()
    for parameter in model.parameters():
        # Idle at first, so that no early comparison can notice them.
        parameter.register_hook(lambda gradient: gradient.clamp(-30, 30))
    table = gdbench.sweep(
        problem=gdbench.TorchModel(model, nn.MSELoss(), X, Y), lr=[1, 2, 3, 4], iterations=6
    )
    own_loop(lambda: model, [(X, Y)], lambda m: torch.optim.SGD(m.parameters(), 4), 6)
    assert_same_weights(table.iloc[3], model)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.jit.script(network()),
        lambda: nn.Sequential(nn.LazyLinear(1, dtype=torch.float64)),
        lambda: network(nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))),
    ],
    ids=["scripted", "lazy", "parametrized"],
)
def test_unusual_modules(build):
    model = build()
    problem = gdbench.TorchModel(model, nn.MSELoss(), X, Y)
    table = gdbench.sweep(
        problem=problem, optimizer="adam", lr=[0.01, 0.02, 0.03, 0.04], iterations=6
    )
    assert_same_weights(table.iloc[0], own_loop(lambda: model, [(X, Y)], adam(0.01), 6)[0])
    assert table.constant_loss[0] == pytest.approx(Y.var(correction=0).item())


@pytest.mark.parametrize("settings", [{}, {"batch_size": 40, "sampling": "replace"}])
def test_a_loss_that_takes_a_derivative(settings):
    def step(model, batch):
        x = batch[0].requires_grad_()
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return squared_error(model, batch) + slope.square().mean()

    model, x = network(), X.clone()
    problem = gdbench.TorchModel(model, step=step, x=x, y=Y, validation=(x, Y))
    table = gdbench.sweep(problem=problem, lr=[0.01, 0.02, 0.03, 0.04], iterations=6, **settings)
    assert not x.requires_grad
    np.testing.assert_allclose(table.start_loss, step(model, (x, Y)).item())
    np.testing.assert_allclose(table.validation_loss, table.final_loss)


def test_a_counter_belongs_in_the_module():
    outside = {"steps": 0}

    def annealed(model, batch):
        outside["steps"] += 1
        return squared_error(model, batch) * outside["steps"]

    with pytest.raises(gdbench.InputError, match="Keep such state in the module"):
        one(problem=gdbench.TorchModel(network, step=annealed, x=X, y=Y), lr=0.1)

    class LateDropout(nn.Module):
        steps = 0

        def forward(self, x):
            self.steps += self.training
            return F.dropout(x, 0.5, self.steps > 10)

    problem = gdbench.TorchModel(network(LateDropout()), nn.MSELoss(), X, Y)
    assert (
        gdbench.sweep(problem=problem, lr=0.05, seed=[0, 1], iterations=15).final_loss.nunique()
        == 2
    )


def test_a_layer_stays_in_the_mode_that_it_was_given():
    def build():
        model = network(nn.BatchNorm1d(6))
        model[1].eval()
        return model

    problem = gdbench.TorchModel(build, nn.MSELoss(), X, Y)
    row = one(problem=problem, optimizer="adam", lr=0.05, iterations=20)
    assert_same_weights(row, own_loop(build, [(X, Y)], adam(0.05), 20)[0])


def test_a_penalty_on_the_original_is_refused_and_works_as_a_step():
    kept = network()

    def penalty(model):
        return sum((p**2).sum() for p in model.parameters())

    def step(model, batch):
        return squared_error(model, batch) + penalty(model)

    with pytest.raises(gdbench.InputError, match="step=lambda model, batch"):
        one(problem=gdbench.TorchModel(kept, lambda z, y: F.mse_loss(z, y) + penalty(kept), X, Y))
    problem = gdbench.TorchModel(kept, step=step, x=X, y=Y)
    row = one(problem=problem, optimizer="adam", lr=0.1, iterations=9)
    assert_same_weights(row, own_loop(lambda: kept, [(X, Y)], adam(0.1), 9, step)[0])
    assert row["constant_loss"] == pytest.approx(Y.var(correction=0).item())


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


OWN_GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("layer", "is_random"),
    [
        (Applied(lambda x: F.dropout(x, 0.5)), True),
        (Applied(lambda x: x + torch.tensor(OWN_GENERATOR.normal(size=6))), True),
        (nn.RReLU(), True),
        (nn.Dropout(0.0), False),
        (nn.Dropout(0.5).eval(), False),
        (nn.BatchNorm1d(6), False),
    ],
)
def test_randomness_is_measured(layer, is_random):
    problem = gdbench.TorchModel(network(layer), nn.MSELoss(), X, Y)
    table = gdbench.sweep(problem=problem, lr=0.05, seed=[0, 1], iterations=5)
    assert table.final_loss.nunique() == len(table) == (2 if is_random else 1)


@pytest.mark.parametrize(
    "loss",
    [lambda z, y: ((z - y) ** 2).sum(), lambda z, y: (z - y).abs().mean() + 100, nn.MSELoss()],
)
def test_the_loss_on_all_rows_is_right_in_parts(loss, monkeypatch):
    monkeypatch.setattr("gdbench.problems.pytorch.evaluation.PART_BYTES", 1)
    model, x, y = network(), X[:37], Y[:37]
    row = one(problem=gdbench.TorchModel(model, loss, x, y), lr=1e-3, batch_size=4, iterations=3)
    assert row["start_loss"] == pytest.approx(loss(model(x), y).item(), rel=1e-12)


def facts_of(*arguments, **keywords):
    return gdbench.TorchModel(*arguments, **keywords).as_problem("", "cpu", 0)


def entropy(labels):
    shares = labels.bincount().double() / len(labels)
    return -(shares * shares.log()).sum().item()


BINARY, COUNTS = (Y > 1).double(), Y.abs().round()
ONE_HOT = F.one_hot(LABELS).double()


@pytest.mark.parametrize(
    ("last", "loss", "y", "constant", "bound"),
    [
        (nn.Identity(), nn.MSELoss(), 1e6 * Y, 1e12 * Y.var(correction=0), 0),
        (nn.Identity(), nn.MSELoss(), 1e-6 * Y, 1e-12 * Y.var(correction=0), 0),
        (nn.Identity(), nn.L1Loss(), Y, (Y - Y.median()).abs().mean(), 0),
        (nn.Identity(), lambda z, y: ((z - y) ** 2).sum() - 5, Y, 40 * Y.var(correction=0) - 5, -5),
        (nn.Identity(), nn.CrossEntropyLoss(), LABELS, entropy(LABELS), 0),
        (nn.LogSoftmax(1), nn.NLLLoss(), LABELS, entropy(LABELS), 0),
        (nn.Softmax(1), lambda p, y: -(y * p.log()).sum(1).mean(), ONE_HOT, entropy(LABELS), 0),
        (nn.Sigmoid(), nn.BCELoss(), BINARY, entropy(BINARY[:, 0].long()), 0),
        (
            nn.Identity(),
            nn.PoissonNLLLoss(),
            COUNTS,
            COUNTS.mean() * (1 - COUNTS.mean().log()),
            None,
        ),
        (nn.Identity(), lambda z, y: -(z * y).mean(), Y, None, None),
    ],
)
def test_the_constant_loss_and_the_lower_bound(last, loss, y, constant, bound):
    model = nn.Sequential(network(outputs=y.shape[1] if y.ndim > 1 else 3), last)
    problem = facts_of(model, loss, X, y)
    found = problem.constant_loss, problem.lower_bound
    expected = [np.nan if value is None else float(value) for value in (constant, bound)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_the_first_losses_hardly_pass_their_ceiling():
    model, batches = network(), list(zip(*torch.randn(2, 10, 64, 3).double(), strict=True))
    batches = [(x, y[:, :1]) for x, y in batches]
    losses = np.array([squared_error(model, batch).item() for batch in batches])
    ceiling = facts_of(model, nn.MSELoss(), data=batches).start_ceiling
    assert ceiling == pytest.approx(losses.mean() + 3 * losses.std())


def test_any_change_to_the_module_or_the_batches_makes_new_trials():
    class Net(nn.Module):
        def __init__(self, p=0.0, frozen=0):
            super().__init__()
            torch.manual_seed(0)
            self.p, self.layers = p, nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)).double()
            self.layers[frozen].requires_grad_(False)

        def forward(self, x):
            return F.dropout(self.layers(x), self.p, self.training)[:, :1]

    def digest(module, y=Y):
        data = DataLoader(TensorDataset(X, y), 8, shuffle=True)
        return facts_of(module, nn.MSELoss(), data=data).digest

    last_changed = torch.cat([Y[:-1], Y[:1]])
    others = digest(Net(p=0.9)), digest(Net(frozen=1)), digest(Net(), last_changed)
    assert digest(Net()) == digest(Net()) and len({digest(Net()), *others}) == 4


def test_an_endless_stream_is_read_as_it_goes_and_never_reused():
    class Endless:
        def __iter__(self):
            while True:
                x = torch.randn(8, 3, dtype=torch.float64)
                yield x, x.sum(1, keepdim=True)

    problem = gdbench.TorchModel(network, nn.MSELoss(), data=Endless())
    first, second = (one(problem=problem, optimizer="adam", lr=0.1, iterations=9) for _ in "ab")
    assert_same_weights(first, own_loop(network, Endless(), adam(0.1), 9)[0])
    assert first["trial_id"] != second["trial_id"]
    assert first["constant_loss"] == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_sweep_where_gradients_are_off(mode):
    with mode():
        problem = gdbench.TorchModel(network(), nn.MSELoss(), X.clone(), Y.clone())
        inside = gdbench.sweep(problem=problem, optimizer="adam", lr=[0.01, 0.1], iterations=9)
        assert not torch.is_grad_enabled()
    outside = gdbench.sweep(problem=problem, optimizer="adam", lr=[0.01, 0.1], iterations=9)
    assert (inside.final_loss < inside.start_loss).all()
    for column in ("final_loss", "lr_guide", "constant_loss"):
        np.testing.assert_allclose(inside[column], outside[column], equal_nan=False)


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_sixteen_bit_weights_and_autocast_follow_the_users_loop(name):
    kind = getattr(torch, name)

    def build():
        return network().to(kind)

    problem = gdbench.TorchModel(build, nn.MSELoss(), X.to(kind), Y.to(kind))
    row = one(problem=problem, lr=0.05, iterations=9)
    model, _ = own_loop(
        build, [(X.to(kind), Y.to(kind))], lambda m: torch.optim.SGD(m.parameters(), 0.05), 9
    )
    assert row["dtype"] == name and (row["weights"] == flat(model.double())).all()

    model, x, y = network().float(), X.float(), 30 * Y.float()
    row = one(
        problem=gdbench.TorchModel(model, nn.MSELoss(), x, y), lr=1e-3, iterations=20, autocast=name
    )
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler("cpu", enabled=name == "float16")
    for _ in range(20):
        optimizer.zero_grad()
        with torch.autocast("cpu", kind):
            loss = F.mse_loss(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**16 and row["stable"]
    assert (row["weights"] == flat(model)).all()


def test_a_loss_that_rejects_nan_has_diverged():
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1), nn.Sigmoid())
    problem = gdbench.TorchModel(model, nn.BCELoss(), X.float(), BINARY.float())
    assert one(problem=problem, lr=1e30, iterations=20)["outcome"] == "non_finite"


def test_the_gradient_norm_is_taken_before_clipping():
    model = network()
    row = one(
        problem=gdbench.TorchModel(model, nn.MSELoss(), X, Y), lr=0.1, iterations=1, clip=0.01
    )
    squared_error(model, (X, Y)).backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    torch.optim.SGD(model.parameters(), 0.1).step()
    assert row["curve_gradient_norm"][0] == pytest.approx(norm.item())
    assert_same_weights(row, model)


def test_a_share_of_the_rows_is_held_out_as_for_the_built_in_models():
    settings = {"validation": 0.25, "lr": 0.1, "iterations": 9, "init": "zeros"}
    row = one(problem=gdbench.TorchModel(nn.Linear(3, 1).double(), nn.MSELoss(), X, Y), **settings)
    built_in = one(dataset=(X.numpy(), Y[:, 0].numpy()), **settings)
    assert row["validation_loss"] == pytest.approx(built_in["validation_loss"])


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"data": iter(BATCHES)}, {}, "can be read only once"),
        ({"data": TensorDataset(X, Y)}, {}, "DataLoader(dataset"),
        ({"data": (X, Y)}, {}, "TorchModel(module, loss, x, y)"),
        ({"data": []}, {}, "no batches"),
        ({"data": None, "x": DataLoader(TensorDataset(X, Y))}, {}, "data=loader"),
        ({"data": [{"x": X}]}, {}, "step=lambda model, batch"),
        ({"step": squared_error}, {}, "either loss or step"),
        ({"loss": nn.MSELoss}, {}, "MSELoss()"),
        ({"loss": nn.MSELoss(reduction="none")}, {}, "one number"),
        ({"loss": lambda z, y: F.mse_loss(z, y).detach()}, {}, "does not depend"),
        ({"module": lambda: None}, {}, "must return a torch.nn.Module"),
        ({"module": nn.Linear(4, 1)}, {}, "fails at its start"),
        ({"groups": lambda m: [{"params": m.parameters(), "lr": 1}]}, {}, "lr_scale"),
        ({"metrics": {"m": squared_error}}, {}, "Give validation"),
        ({"metrics": {"m": lambda m, b: b[0]}, "validation": BATCHES}, {}, "one number"),
        ({}, {"batch_size": 4}, "its own batches"),
        ({}, {"validation": 0.2}, "validation=loader"),
        ({}, {"device": "cuda:99"}, "device=cuda:99 cannot be used"),
    ],
)
def test_a_wrong_argument_is_shown_the_right_form(changes, settings, message):
    given = {"module": network, "loss": nn.MSELoss(), "data": BATCHES} | changes
    with pytest.raises(gdbench.InputError) as refusal:
        one(problem=gdbench.TorchModel(**given), lr=0.1, **settings)
    assert message in str(refusal.value)


def test_a_rate_that_only_follows_sorted_batches_is_neither_stable_nor_best():
    labels = torch.arange(960) // 320
    x = torch.randn(960, 3, dtype=torch.float64) + 0.5 * F.one_hot(labels)
    batches = list(zip(x.split(16), labels.split(16), strict=True))

    def build():
        return network(outputs=3)

    def entropy(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1])

    problem = gdbench.TorchModel(build, step=entropy, data=batches)
    table = gdbench.sweep(problem=problem, lr=[0.03, 1], iterations=180)
    calm, chasing = table.itertuples()
    model, losses = own_loop(
        build, batches, lambda m: torch.optim.SGD(m.parameters(), 1), 180, entropy
    )
    truth = entropy(model, (x, labels)).item()
    assert np.mean(losses[-60:]) < np.log(3) / 2 and truth > 2 * np.log(3)
    assert chasing.final_loss == pytest.approx(truth, rel=0.1) and not chasing.stable
    assert calm.stable and calm.final_loss < 1.2


@pytest.mark.parametrize("kind", ["skewed target", "weighted rare class", "rare class"])
def test_batches_whose_losses_scatter_widely_do_not_make_a_sound_run_unstable(kind):
    x = torch.randn(2000, 3).double()
    y = (1.3 * x[:, :1]).exp() if kind == "skewed target" else (x[:, :1] > 2.3).double()
    weight = torch.tensor(99.0 if kind == "weighted rare class" else 1.0)
    loss = nn.MSELoss() if kind == "skewed target" else nn.BCEWithLogitsLoss(pos_weight=weight)
    loader, model = DataLoader(TensorDataset(x, y), 32, shuffle=True), network()
    settings = {"optimizer": "adam", "lr": [1e-8, 0.01], "iterations": 60, "seed": list(range(8))}
    table = gdbench.sweep(problem=gdbench.TorchModel(model, loss, data=loader), **settings)
    assert table.stable.all()
    np.testing.assert_allclose(table.start_loss, loss(model(x), y).item())


def test_a_lucky_first_batch_neither_meets_a_target_nor_puts_a_run_above_its_start():
    x, y, model = torch.randn(40, 64, 3).double(), torch.randn(40, 64, 1).double(), network()
    y[0] = 0.6 * y[0] + 0.4 * model(x[0]).detach()
    problem = gdbench.TorchModel(model, nn.MSELoss(), data=list(zip(x, y, strict=True)))
    row = one(problem=problem, lr=1e-8, iterations=60, target_loss=0.6)
    assert row["start_loss"] < 0.6 and (row["outcome"], row["stable"]) == ("slow", True)


def test_a_fine_tuning_that_triples_its_loss_is_above_its_start():
    x, model = torch.randn(60, 32, 3).double(), nn.Linear(3, 1).double()
    y = model(x).detach() + 0.05 * torch.randn(60, 32, 1)
    problem = gdbench.TorchModel(model, nn.MSELoss(), data=list(zip(x, y, strict=True)))
    table = gdbench.sweep(problem=problem, optimizer="rmsprop", lr=[1e-4, 0.07], iterations=300)
    assert 2 < table.final_loss[1] / 0.05**2 < 5 and table.stable.tolist() == [True, False]


@pytest.mark.parametrize("starts_anew", [False, True])
def test_checkpoints_leave_a_carried_hidden_state_alone(starts_anew):
    class Carrying(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.state = nn.GRUCell(3, 1).double(), None

        def forward(self, x):
            if starts_anew and self.state is not None and len(self.state) != len(x):
                self.state = None
            outputs = self.cell(x, self.state)
            self.state = outputs.detach()
            return outputs

    problem = gdbench.TorchModel(Carrying, nn.MSELoss(), X, Y)
    row = one(problem=problem, optimizer="adam", lr=0.01, batch_size=8, iterations=30)
    drawn = itertools.islice(sampler.batches(len(X), 8, "shuffle", 0), 30)
    model, _ = own_loop(Carrying, [(X[rows], Y[rows]) for rows in drawn], adam(0.01), 30)
    assert_same_weights(row, model)


def test_a_parametrized_layer_is_not_taken_for_state_outside_the_module(caplog):
    def build():
        return nn.utils.parametrizations.weight_norm(nn.LSTM(3, 1).double(), "weight_hh_l0")

    problem = gdbench.TorchModel(build, lambda out, y: F.mse_loss(out[0], y), data=BATCHES)
    assert one(problem=problem, lr=0.01, iterations=3)["stable"] and "outside" not in caplog.text


def test_sorted_batches_are_judged_on_all_of_them():
    x = torch.randn(1200, 3).double()
    x = x[x.argmax(1).argsort()]
    y, model = x.argmax(1), network(outputs=3)
    batches = list(zip(x.split(16), y.split(16), strict=True))
    problem = gdbench.TorchModel(model, nn.CrossEntropyLoss(), data=batches)
    row = one(problem=problem, optimizer="adam", lr=1e-3, iterations=60)
    trained, _ = own_loop(
        lambda: model, batches, adam(1e-3), 60, lambda m, b: F.cross_entropy(m(b[0]), b[1])
    )
    assert row["stable"]
    assert row["final_loss"] == pytest.approx(F.cross_entropy(trained(x), y).item())


def test_the_spikes_of_tiny_batches_do_not_hide_a_gain():
    x = torch.randn(1000, 3).double()
    problem = gdbench.TorchModel(network, nn.MSELoss(), x, (1.2 * x[:, :1]).exp())
    settings = {"optimizer": "adam", "lr": 0.05, "batch_size": 2, "iterations": 500}
    table = gdbench.sweep(problem=problem, seed=list(range(8)), **settings)
    assert all(row.curve_loss[-1] >= row.final_loss for row in table.itertuples())
    good = table[table.stable & (table.final_loss < 0.7 * table.constant_loss)]
    assert len(good) > 4 and learned(columns_of(to_rows(good)), np.arange(len(good))).all()


def test_a_fine_tuning_on_tiny_batches_that_wrecks_the_model_is_above_its_start():
    x, model = torch.randn(500, 3).double(), nn.Linear(3, 1).double()
    y = model(x).detach() + 0.02 * torch.randn(500, 1)
    problem = gdbench.TorchModel(model, nn.MSELoss(), x, y)
    settings = {"optimizer": "adam", "batch_size": 2, "iterations": 200}
    table = gdbench.sweep(problem=problem, lr=np.geomspace(0.02, 0.08, 8), **settings)
    wrecked = table[table.final_loss > 4 * table.start_loss]
    assert len(wrecked) > 3 and not wrecked.stable.any()


@pytest.mark.parametrize(("rows", "is_whole"), [(1000, True), (20_000, False)])
def test_losses_on_tiny_batches_are_those_of_all_the_rows_or_said_not_to_be(rows, is_whole):
    x, model = torch.randn(rows, 3).double(), network()
    y = x[:, :1].exp()
    batches = list(zip(x.split(4), y.split(4), strict=True))
    given = gdbench.TorchModel(model, nn.MSELoss(), data=batches)
    start = one(problem=given, lr=1e-3, iterations=5)["start_loss"]
    assert (start == pytest.approx(F.mse_loss(model(x), y).item())) == is_whole
    assert ("a sample of 5,000 rows" in given.as_problem("", "cpu", 0).describe()) != is_whole
