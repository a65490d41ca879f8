"""What is said about one setting: why it failed, or why to use it."""

import math
from collections.abc import Iterator

from gdbench import words
from gdbench.advice.lab import QUICK_WORK, Lab, result, step_work
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.problems.builtin.supervised import LOSS_NAMES, Supervised
from gdbench.report.summary import Group
from gdbench.results.columns import Outcome, Row
from gdbench.trials import Trial
from gdbench.words import number

_LIMITS = {"exact": "limit", "mean_square": "mean-square limit", "safe_bound": "safe bound"}
_REDUCTIONS = {
    "mean": "the mean",
    "half_mean": "half the mean",
    "sum": "the summed",
    "half_sum": "half the summed",
}
_FATES = {
    Outcome.DIVERGING: "the loss grows without bound, and a longer run would reach NaN",
    Outcome.OSCILLATING: "the loss stays finite, but bounces far above where it could be",
}


def explain(label: str, trial: Trial, row: Row, edge: float | None) -> str:
    name, bound = f"{label} at lr={number(trial.lr)}", edge or math.nan
    kind = "edge"
    if row["lr_limit_kind"] and (row["lr_limit_kind"] == "exact" or not edge):
        bound, kind = row["lr_limit"], _LIMITS[row["lr_limit_kind"]]
    ratio = trial.lr / bound
    share = (
        f"{number(ratio, 3 if ratio < 1.1 else 2)} times"
        if ratio >= 1
        else f"{number(100 * ratio, 2)}% of"
    )
    return (
        f"{name} is {share} the {kind} of {number(bound)}: {_fate(row)}."
        if ratio > 0
        else f"{name}: {_fate(row)}."
    )


def _fate(row: Row) -> str:
    outcome = row["outcome"]
    if outcome == Outcome.NON_FINITE:
        overflow = f"the loss overflows at step {row['non_finite_step']:,.0f}"
        nan = f"the weights are NaN at step {row['nan_step']:,.0f}"
        if row["nan_step"] == row["non_finite_step"]:
            return nan
        return overflow if math.isnan(row["nan_step"]) else f"{overflow} and {nan}"
    if outcome == Outcome.RELAPSED:
        return f"it settles, and then bursts out at step {row['relapse_step']:,.0f}"
    if outcome == Outcome.ERROR:
        return f"it crashes with {row['error']}"
    if row["stable"] or outcome in _FATES:
        return _FATES.get(outcome) or f"it {result(row)}"
    past = row["lr_limit_kind"] == "exact" and row["lr"] >= row["lr_limit"]
    return (
        "this run is too short to show that it diverges"
        if past
        else "the loss ends above its start"
    )


def margin(trial: Trial, row: Row, group: Group) -> str:
    edge, rates = group.edge, group.rates
    above = rates.lr[(rates.lr > trial.lr) & ~rates.stable]
    if len(above) and edge and not above[0] > 0.9 * (edge["lr"] or math.inf):
        text = f"From {number(above[0])} up, runs end above their starting loss."
    elif edge.get("lr"):
        seeds = f" (up to {number(edge['highest'])} on other seeds)" if edge["highest"] else ""
        theory = (
            f"theory's {_LIMITS[kind]} is {number(row['lr_limit'])}"
            if (kind := row["lr_limit_kind"])
            else "theory gives no limit"
        )
        text = (
            f"That is {number(100 * trial.lr / edge['lr'], 2)}% of the edge, found at "
            f"{number(edge['lr'])}{seeds}; {theory}."
        )
    elif edge:
        text = f"It has no edge: every rate up to {number(edge['stable_up_to'])} was stable."
    elif row["lr_limit_kind"] in ("exact", "mean_square"):
        text = (
            f"That is {number(100 * trial.lr / row['lr_limit'], 2)}% of the "
            f"{_LIMITS[row['lr_limit_kind']]} of {number(row['lr_limit'])}."
        )
    else:
        found = (
            f"The first unstable rate is {number(above[0] / trial.lr, 2)} times larger"
            if len(above)
            else "No larger rate was unstable"
        )
        text = f"{found}; theory gives no exact limit."
    if len(rates.intervals()) > 1:
        text += " Stability is not monotone in the rate: some larger rates are stable again."
    return text


def steps_needed(lab: Lab, trial: Trial, row: Row) -> Iterator[str]:
    """Measured where a longer run is cheap, and otherwise read off the curve's last slope."""
    if trial.setup.target_loss is None and math.isnan(row["optimum_loss"]):
        yield "No optimum is known, so the gap counts from a loss of 0; target_loss sets another."
        return
    if row["outcome"] == Outcome.PLATEAU:
        floor = "the batches' noise" if trial.setup.noisy else "a plateau"
        yield f"More steps will not get it past {floor}."
        return
    longer = int(QUICK_WORK / step_work(trial))
    plain = trial.setup.schedule.is_constant and not trial.setup.noisy
    if plain and isinstance(trial.setup.problem, Supervised) and longer > 2 * trial.iterations:
        row = lab.run(trial.setup.trial(trial.lr, longer))
    if math.isfinite(row["first_tol_step"]):
        yield f"A longer run gets within tol at step {row['first_tol_step']:,.0f}."
        return
    floor_loss = row["optimum_loss"] if trial.setup.target_loss is None else trial.setup.target_loss
    (earlier, last), (above, now) = row["curve_steps"][-2:], row["curve_loss"][-2:] - floor_loss
    if above > now > 0 and row["gap"] > trial.setup.tol:
        needed = last + (last - earlier) * math.log(row["gap"] / trial.setup.tol) / math.log(
            above / now
        )
        yield (
            f"At its last pace it needs about {number(needed, 2)} steps, and more if it slows "
            "further."
        )


def torch_line(trial: Trial) -> str | None:
    setup = trial.setup
    if not isinstance(setup.optimizer, Rule):
        changed = {
            k: v for k, v in setup.hyperparameters.items() if v != setup.optimizer.defaults[k]
        }
        name, own = setup.optimizer.name, changed
        name = (
            f"torch.optim.{name}"
            if setup.optimizer.cls.__module__.startswith("torch.optim")
            else name
        )
    elif setup.optimizer.torch:
        name, own = setup.optimizer.torch(**setup.hyperparameters)
        name = f"torch.optim.{name}"
    else:
        return None
    arguments = ", ".join(f"{key}={value!r}" for key, value in {"lr": trial.lr, **own}.items())
    line: str = f"{name}(model.parameters(), {arguments})"
    problem = setup.problem
    if not isinstance(problem, Supervised):
        return line
    loss = f"{_REDUCTIONS[problem.reduction]} {LOSS_NAMES[problem.model.loss]}"
    return f"{line}  # for {loss}" + (
        ", standardized features" if setup.given["scale"] == "standard" else ""
    )


def fit(trial: Trial, row: Row) -> str:
    problem = trial.setup.problem
    if (
        not isinstance(problem, Supervised)
        or not len(row["weights"]) == len(problem.design.names) == problem.size
    ):
        return ""

    def listed(weights: Array) -> str:
        named = problem.design.in_original_units(weights).items()
        return words.some([f"{name} {number(value, 5)}" for name, value in named], 30)

    best = problem.optimum.weights
    optimum = f" The optimum: {listed(best)}." if best is not None else ""
    return f"Its fit in the original units: {listed(row['weights'])}.{optimum}"
