"""What in the settings made trials fail, or only look finished."""

from collections.abc import Iterator, Sequence

import numpy as np

from gdbench import words
from gdbench.advice.lab import Finding, Lab, Result, result
from gdbench.plan.request import Settings
from gdbench.problems.builtin.supervised import Supervised
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.trials import Trial
from gdbench.words import number

# In the order in which they matter to the user.
Results = Sequence[Result]
_FLAT_GAP = 0.05


def run_causes(lab: Lab, results: Results, noticed: Results) -> Iterator[Finding]:
    """`noticed` are the trials that the user asked about, and the recommended one."""
    failed = [(trial, row) for trial, row in results if not row["stable"]]
    if isinstance(results[0][0].setup.problem, Supervised):
        for find in (_overflow_at_start, _zero_over_zero, _summed_loss, _small_batch, _late_burst):
            yield from find(lab, failed)
        yield from _deceptively_flat(lab, noticed)
    yield from _transient([*noticed, *failed])


def _cures(lab: Lab, trial: Trial, remedies: list[Settings]) -> list[str]:
    found = []
    for changes in remedies:
        row = lab.run(lab.vary(trial, changes))
        if row["stable"]:
            key = next(iter(changes))
            found.append(f"with {words.setting(key, changes[key])} the same rate {result(row)}")
    return found


def _name(trial: Trial) -> str:
    return f"{trial.setup.columns['optimizer']} at lr={number(trial.lr)}"


def _overflow_at_start(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, row in failed:
        if row["non_finite_step"] == 0:
            cause = f"No rate is to blame: the loss overflows {trial.setup.dtype} before any step"
            cures = _cures(lab, trial, [{"dtype": "float64"}, {"init": "zeros"}])
            yield Finding("overflow_at_start", "; ".join([cause, *cures]) + ".")
            return


def _zero_over_zero(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, row in failed:
        if trial.setup.hyperparameters.get("eps") == 0 and row["nan_step"] == 1:
            cures = _cures(lab, trial, [{"optimizer.eps": 1e-8}])
            cause = (
                "Division by zero: a weight's first gradient is 0, and with eps=0 its step is 0/0 "
                "at any rate"
            )
            yield Finding("zero_over_zero", "; ".join([cause, *cures]) + ".")
            return


def _summed_loss(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, _ in failed:
        reduction, rows = (
            trial.setup.given["reduction"],
            trial.setup.batch or trial.setup.problem.rows,
        )
        if reduction.endswith("sum") and rows > 1:
            cause = (
                f"A summed loss: the gradient grows with the {rows:,} rows that it is summed over, "
                f"so rates must be {rows:,} times smaller than for a mean. {_name(trial)} fails"
            )
            cures = _cures(lab, trial, [{"reduction": reduction.replace("sum", "mean")}])
            yield Finding(
                "summed_loss",
                "; ".join([cause, *(cures or ["a mean alone would not save it"])]) + ".",
            )
            return


def _small_batch(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, _ in failed:
        setup = trial.setup
        if setup.batch and setup.hyperparameters.get("momentum"):
            larger = 16 * setup.batch if 16 * setup.batch < setup.problem.rows else "full"
            # Under a sum, a larger batch is a larger step too.
            if cures := _cures(lab, trial, [{"batch_size": larger}]):
                momentum = setup.hyperparameters["momentum"]
                cause = (
                    f"A batch too small for the momentum: momentum {number(momentum)} adds up the "
                    f"noise of batches of {setup.batch:,}, and {_name(trial)} fails"
                )
                cures += _cures(lab, trial, [{"optimizer.momentum": 0.0}])
                yield Finding("small_batch", "; ".join([cause, *cures]) + ".")
            return


def _late_burst(lab: Lab, failed: Results) -> Iterator[Finding]:
    relapsed = [(t, row) for t, row in failed if row["outcome"] == Outcome.RELAPSED]
    for trial, row in (pair for pair in relapsed if "beta2" in pair[0].setup.hyperparameters):
        cause = (
            f"Late bursts: {_name(trial)} settles and then bursts out at step "
            f"{row['relapse_step']:,.0f}. Once the gradients are tiny, its average of their "
            "squares decays until the step is too large"
        )
        cosine = {"schedule": "cosine", "schedule.name": "cosine"}
        remedies = [{"optimizer": "amsgrad"}, *[cosine] * trial.setup.schedule.is_constant]
        if cures := _cures(lab, trial, remedies):
            yield Finding("late_burst", "; ".join([cause, *cures]) + ".")
        return


def _deceptively_flat(lab: Lab, noticed: Results) -> Iterator[Finding]:
    for trial, row in noticed:
        problem = trial.setup.problem
        assert isinstance(problem, Supervised)
        if not (row["stable"] and row["gap"] < _FLAT_GAP and problem.optimum.weights is not None):
            continue
        signs = []
        if row["final_loss"] > 2 * row["optimum_loss"] > 1e-20 * problem.constant_loss:
            signs.append(
                f"is still {number(row['final_loss'] / row['optimum_loss'], 2)} times the optimum's"
            )
        if row["weight_error"] > 0.1 and problem.size == len(problem.design.names) == len(
            row["weights"]
        ):
            best = problem.optimum.weights
            j = int(abs(row["weights"] - best).argmax())
            name = problem.design.names[j]
            weight = "the intercept" if j == problem.design.features else f"the weight of {name}"
            signs.append(
                f"{weight} is {number(row['weights'][j], 2)} and should be {number(best[j])}"
            )
        if signs:
            looks = "counts as converged" if row["outcome"] == Outcome.CONVERGED else "looks flat"
            text = f"Not there yet: the loss of {_name(trial)} {looks}, but {', and '.join(signs)}."
            yield Finding("flat", text + _closer(lab, trial, row))
            return


def _closer(lab: Lab, trial: Trial, row: Row) -> str:
    changes: Settings = {}
    if trial.setup.given["scale"] == "none" and trial.setup.given["intercept"]:
        changes["scale"] = "standard"
    if row["outcome"] == Outcome.CONVERGED:
        changes["tol"] = trial.setup.tol * 1e-6
    after = lab.tune(lab.vary(trial, changes)) if changes else None
    if after is None or not after.row["weight_error"] < min(0.1, row["weight_error"] / 2):
        return ""
    settings = " ".join(words.setting(*item) for item in [*changes.items(), ("lr", after.trial.lr)])
    return (
        f" With {settings}, the weights end within "
        f"{number(max(100 * after.row['weight_error'], 0.01), 1)}% of the optimum's."
    )


def _transient(results: Results) -> Iterator[Finding]:
    for trial, row in results:
        if (
            row["lr_limit_kind"] == LimitKind.EXACT
            and trial.lr < row["lr_limit"]
            and row["start_loss"] > 0
        ):
            rise = np.fmax.reduce(row["curve_loss"]) / row["start_loss"]
            if 1 < rise < np.inf and (rise > 2 or not row["stable"]):
                yield Finding(
                    "transient",
                    f"A transient: the loss of {_name(trial)} first rises to {number(rise, 2)} "
                    "times its "
                    "start. The rate is under the exact limit, so it comes back down.",
                )
                return
