"""Each rule against its reference implementation, live."""

import numpy as np
import pytest
from helpers import one, random_problem, with_ones

from gdbench.optimizers import catalog

pytestmark = pytest.mark.slow
STEPS = 150
ADAM = {"beta1": 0.7, "beta2": 0.995, "eps": 1e-5}
BETAS = {"betas": (0.7, 0.995), "eps": 1e-5}
# The class, its keywords at our defaults, our other settings, and its keywords for those.
TORCH = {
    "gd": ("SGD", {}, {}, {}),
    "momentum": ("SGD", {"momentum": 0.9}, {"momentum": 0.5}, {"momentum": 0.5}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}, {"momentum": 0.6}, {"momentum": 0.6}),
    "adagrad": ("Adagrad", {}, {"eps": 1e-2}, {"eps": 1e-2}),
    "rmsprop": ("RMSprop", {}, {"alpha": 0.999, "eps": 1e-2}, {"alpha": 0.999, "eps": 1e-2}),
    "adadelta": ("Adadelta", {}, {"rho": 0.8, "eps": 1e-3}, {"rho": 0.8, "eps": 1e-3}),
    "adam": ("Adam", {}, ADAM, BETAS),
    "adamw": ("AdamW", {}, ADAM | {"weight_decay": 0.3}, BETAS | {"weight_decay": 0.3}),
    "amsgrad": ("Adam", {"amsgrad": True}, ADAM, BETAS),
    "adamax": ("Adamax", {}, ADAM, BETAS),
    "nadam": ("NAdam", {}, ADAM | {"momentum_decay": 0.02}, BETAS | {"momentum_decay": 0.02}),
    "radam": ("RAdam", {}, ADAM, BETAS),
}
OPTAX = {
    "lion": (0.003, {"beta1": 0.8, "beta2": 0.9, "weight_decay": 0.1}),
    "schedule_free": (0.005, ADAM | {"weight_decay": 0.1}),
    "prodigy": (1.0, {"beta1": 0.8, "beta2": 0.99, "eps": 1e-6, "d0": 1e-4, "weight_decay": 0.01}),
}


@pytest.fixture(params=["linear", "logistic"])
def problem(request):
    return request.param, *random_problem(11, classes=2 * (request.param == "logistic"))


@pytest.fixture
def torch():
    import torch

    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


def ours(problem, name, lr, own, **settings):
    model, x, y = problem
    own = {f"optimizer.{key}": value for key, value in own.items()}
    return one(
        dataset=(x, y), model=model, optimizer=name, lr=lr, iterations=STEPS, **own, **settings
    )


def torch_loop(torch, problem, make, schedule=None, clip=None, l2=0, dtype=None):
    model, x, y = problem
    x, y = torch.tensor(with_ones(x), dtype=dtype), torch.tensor(y, dtype=dtype)
    functional = torch.nn.functional
    loss = functional.mse_loss if model == "linear" else functional.binary_cross_entropy_with_logits
    w = torch.zeros(x.shape[1], requires_grad=True, dtype=dtype)
    optimizer = make([w])
    scheduler = schedule and schedule(optimizer)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss(x @ w, y) + l2 / 2 * (w[:-1] ** 2).sum()).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_([w], clip)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return w.detach().numpy()


def test_every_rule_has_a_reference():
    assert sorted([*TORCH, *OPTAX]) == catalog.built_in_names()


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", TORCH)
def test_against_torch(torch, problem, name, changed):
    kind, usual, own, theirs = TORCH[name]
    keywords = usual | (theirs if changed else {})
    expected = torch_loop(
        torch, problem, lambda p: getattr(torch.optim, kind)(p, lr=0.004, **keywords)
    )
    found = ours(problem, name, 0.004, own if changed else {})
    np.testing.assert_allclose(found["weights"], expected, rtol=1e-8)

    # The line that advice prints is the same optimizer.
    rule = catalog.find(name)
    kind, keywords = rule.torch(**rule.defaults | (own if changed else {}))
    printed = torch_loop(
        torch, problem, lambda p: getattr(torch.optim, kind)(p, lr=0.004, **keywords)
    )
    np.testing.assert_array_equal(printed, expected)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", OPTAX)
def test_against_optax(problem, name, changed):
    import jax
    import optax

    jax.config.update("jax_enable_x64", True)
    lr, own = OPTAX[name][0], OPTAX[name][1] if changed else {}
    keywords = {
        {"beta1": "b1", "beta2": "b2", "d0": "estim_lr0"}.get(k, k): v for k, v in own.items()
    }
    if name == "prodigy" and changed:
        keywords["betas"] = keywords.pop("b1"), keywords.pop("b2")
    contrib = optax.contrib
    make = {
        "lion": optax.lion,
        "schedule_free": contrib.schedule_free_adamw,
        "prodigy": contrib.prodigy,
    }
    optimizer = make[name](lr, **keywords)
    model, x, y = problem
    x = with_ones(x)

    def loss(w):
        per_row = (
            (x @ w - y) ** 2 if model == "linear" else jax.numpy.logaddexp(0, x @ w) - y * (x @ w)
        )
        return per_row.mean()

    @jax.jit
    def step(w, state):
        updates, state = optimizer.update(jax.grad(loss)(w), state, w)
        return w + updates, state

    w = jax.numpy.zeros(x.shape[1])
    state = jax.tree.map(
        lambda a: a.astype(float) if a.dtype == "float32" else a, optimizer.init(w)
    )
    if name == "schedule_free":
        state = state._replace(b1=jax.numpy.asarray(keywords.get("b1", 0.9)))
    for _ in range(STEPS):
        w, state = step(w, state)
    if name == "schedule_free":
        w = contrib.schedule_free_eval_params(state, w)
    np.testing.assert_allclose(ours(problem, name, lr, own)["weights"], w, rtol=1e-8)


@pytest.mark.parametrize(
    ("settings", "schedule"),
    [
        ({"schedule": "cosine"}, lambda s, o: s.CosineAnnealingLR(o, STEPS)),
        (
            {"schedule": "step", "schedule.step_size": 40, "schedule.gamma": 0.5},
            lambda s, o: s.StepLR(o, 40, 0.5),
        ),
        ({"schedule": "inverse_sqrt"}, lambda s, o: s.LambdaLR(o, lambda t: (t + 1) ** -0.5)),
        ({"schedule.warmup": 20}, lambda s, o: s.LinearLR(o, 1 / 20, total_iters=19)),
    ],
)
def test_schedules_clipping_and_l2(torch, problem, settings, schedule):
    expected = torch_loop(
        torch,
        problem,
        lambda p: torch.optim.SGD(p, lr=0.02, momentum=0.9),
        lambda optimizer: schedule(torch.optim.lr_scheduler, optimizer),
        clip=0.2,
        l2=0.3,
    )
    found = ours(problem, "momentum", 0.02, {}, clip=0.2, l2=0.3, **settings)
    np.testing.assert_allclose(found["weights"], expected, rtol=1e-8)
    assert np.isnan(found["lr_limit"])


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid"])
@pytest.mark.parametrize("rates", [[0.05], [0.01, 0.02, 0.05]], ids=["alone", "in lanes"])
def test_networks_against_autograd(torch, classes, activation, rates):
    import gdbench

    x, y = random_problem(5, rows=150, classes=classes)
    widths = [3, 7, 5, classes if classes > 2 else 1]
    generator = np.random.default_rng(0)
    shapes = [(a + 1, b) for a, b in zip(widths, widths[1:], strict=False)]  # noqa: RUF007
    layers = [torch.tensor(generator.normal(0, 0.5, shape), requires_grad=True) for shape in shapes]
    flat = lambda: torch.cat([layer.detach().flatten() for layer in layers]).numpy()  # noqa: E731
    labels = np.array(list("abcd"))[y.astype(int)] if classes else y
    own = {"model.hidden": widths[1:-1], "model.activation": activation}
    table = gdbench.sweep(
        dataset=(x, labels), model="mlp", init=flat(), lr=rates, iterations=20, l2=0.01, **own
    )

    def loss():
        units = torch.tensor(x)
        for depth, layer in enumerate(layers):
            units = (getattr(torch, activation)(units) if depth else units) @ layer[:-1] + layer[-1]
        functional = torch.nn.functional
        if classes > 2:
            value = functional.cross_entropy(units, torch.tensor(y).long())
        else:
            kind = functional.binary_cross_entropy_with_logits if classes else functional.mse_loss
            value = kind(units[:, 0], torch.tensor(y))
        return value + 0.005 * sum((layer[:-1] ** 2).sum() for layer in layers)

    optimizer = torch.optim.SGD(layers, lr=0.05)
    for _ in range(20):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    np.testing.assert_allclose(table.weights.iloc[-1], flat(), rtol=1e-9, atol=1e-12)
    assert table.final_loss.iloc[-1] == pytest.approx(loss().item(), rel=1e-11)
