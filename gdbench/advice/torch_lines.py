"""The lines of PyTorch that reproduce a trial in the user's own loop."""

from collections.abc import Iterator

from gdbench.optimizers.catalog import TorchClass
from gdbench.optimizers.rule import Rule
from gdbench.optimizers.schedule import Schedule
from gdbench.trials import Setup, Trial

_REDUCTIONS = {
    "mean": "the mean",
    "half_mean": "half the mean",
    "sum": "the summed",
    "half_sum": "half the summed",
}
_STANDARD = "(x - x.mean(0)) / x.std(0, correction=0)"
_GUARDED = f"x = torch.where(x.amax(0) > x.amin(0), {_STANDARD}, 0)"
# By the scale, and by whether some column is constant or follows from the others.
_SCALINGS = {
    ("standard", False): [f"x = {_STANDARD}"],
    ("standard", True): [_GUARDED],
    ("orthogonal", False): ["x = torch.linalg.qr(x - x.mean(0)).Q * len(x) ** 0.5"],
    ("orthogonal", True): [
        _GUARDED,
        "u, s, _ = torch.linalg.svd(x, full_matrices=False)",
        "x = u * (s > 1e-9 * s[0]) * len(x) ** 0.5",
    ],
}


def torch_lines(trial: Trial) -> list[str]:
    """Empty where torch.optim lacks the rule, or the problem is not for PyTorch."""
    setup = trial.setup
    is_for_torch = setup.problem.table_form or setup.problem.torch_form
    if not is_for_torch or not (optimizers := _optimizers(trial)):
        return []
    lines = _scaling(setup)
    made = [f"{name} = {call}" for name, call in optimizers.items()]
    made[0] += _remark(setup)
    return [*lines, *made, *_schedulers(trial, list(optimizers)), *_in_the_loop(setup)]


def _scaling(setup: Setup) -> list[str]:
    table = setup.problem.table_form
    if not table or (scale := setup.given["scale"]) == "none":
        return []
    spreads = table.design.matrix.moments()[1][: table.design.features]
    return _SCALINGS[scale, not spreads.all()]


def _optimizers(trial: Trial) -> dict[str, str]:
    """Each optimizer's variable, and the call that makes it."""
    optimizer, own = trial.setup.optimizer, trial.setup.hyperparameters
    if isinstance(optimizer, Rule):
        if not optimizer.torch:
            return {}
        name, own = optimizer.torch(**own)
        name = f"torch.optim.{name}"
    else:
        assert isinstance(optimizer, TorchClass)
        own = {key: value for key, value in own.items() if value != optimizer.defaults[key]}
        is_torchs = getattr(optimizer.cls, "__module__", "").startswith("torch.optim")
        name = f"torch.optim.{optimizer.name}" if is_torchs else optimizer.name
    arguments = ", ".join(f"{key}={value!r}" for key, value in {"lr": trial.lr, **own}.items())
    if name != "torch.optim.Muon":
        return {"optimizer": f"{name}({_parameters(trial)}, {arguments})"}
    chosen = "[p for p in model.parameters() if p.ndim {} 2]".format
    return {
        "optimizer": f"{name}({chosen('==')}, {arguments})",
        "others": f"torch.optim.AdamW([{{'params': {chosen('!=')}}}], lr={trial.lr!r})",
    }


def _parameters(trial: Trial) -> str:
    module = None if trial.setup.problem.table_form else trial.setup.problem.torch_form
    if not module or not module.recipe.given.groups:
        return "model.parameters()"
    return f"[g | {{'lr': {trial.lr!r} * g.get('lr_scale', 1)}} for g in groups(model)]"


def _remark(setup: Setup) -> str:
    table = setup.problem.table_form
    parts = [f"for {_REDUCTIONS[table.reduction]} {table.loss_name}"] if table else []
    if setup.batch:
        parts.append(f"on batches of {setup.batch}")
    if setup.accumulate > 1:
        parts.append(f"{setup.accumulate} batches an update")
    if setup.autocast != "none":
        parts.append(f"under {setup.autocast} autocast")
    if isinstance(setup.optimizer, TorchClass) and hasattr(setup.optimizer.cls, "eval"):
        parts.append("call its train() before training and its eval() after")
    return f"  # {', '.join(parts)}" if parts else ""


def _factor(schedule: Schedule, budget: int) -> str:
    """What multiplies the rate, as an expression in the count `t` of updates already made."""
    warmup = schedule.warmup
    since = f"max(t - {warmup}, 0)" if warmup else "t"
    peak = max(warmup, 1)
    decays = {
        "constant": [],
        "inverse_sqrt": [f"({peak} / max(t + 1, {peak})) ** 0.5"],
        "step": [f"{schedule.gamma!r} ** ({since} // {schedule.step_size})"],
        "cosine": [f"(1 + math.cos(math.pi * {since} / {max(budget - warmup, 1)})) / 2"],
    }
    rise = [f"min((t + 1) / {warmup}, 1)"] if warmup > 1 else []
    return " * ".join([*rise, *decays[schedule.name]])


def _schedulers(trial: Trial, optimizers: list[str]) -> Iterator[str]:
    if not (factor := _factor(trial.setup.schedule, trial.iterations)):
        return
    if "math." in factor:
        yield "import math"
    for name in optimizers:
        variable = "scheduler" if name == "optimizer" else f"{name}_scheduler"
        call = f"torch.optim.lr_scheduler.LambdaLR({name}, lambda t: {factor})"
        yield f"{variable} = {call}  # step it after each update"


def _in_the_loop(setup: Setup) -> Iterator[str]:
    table = setup.problem.table_form
    if table and table.l2:
        squares = "sum(p.square().sum() for p in model.parameters() if p.ndim > 1)"
        yield f"loss = loss + {table.l2 / 2!r} * {squares}  # before backward()"
    if setup.clip:
        call = f"torch.nn.utils.clip_grad_norm_(model.parameters(), {setup.clip!r})"
        yield f"{call}  # between backward() and step()"
