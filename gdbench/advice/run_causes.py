"""What in the settings made trials fail, or only look finished."""

from collections.abc import Iterator, Sequence

import numpy as np

from gdbench.advice.lab import Lab, Result
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.results.finding import Cure, Finding
from gdbench.results.record import Changes
from gdbench.trials import Trial
from gdbench.words import number

# In the order in which they matter to the user.
Results = Sequence[Result]
_FLAT_GAP = 0.05


def run_causes(lab: Lab, results: Results, noticed: Results) -> Iterator[Finding]:
    """`noticed` are the trials that the user asked about, and the recommended one."""
    failed = [(trial, row) for trial, row in results if not row["stable"]]
    if results[0][0].setup.problem.table_form:
        for find in (_overflow_at_start, _zero_over_zero, _summed_loss, _small_batch, _late_burst):
            yield from find(lab, failed)
        yield from _deceptively_flat(lab, noticed)
    yield from _transient(noticed)


def _cures(lab: Lab, trial: Trial, remedies: list[Changes]) -> tuple[Cure, ...]:
    """Those of the changes under which the same rate is stable."""
    rows = lab.run_all([lab.vary(trial, dict(changes)) for changes in remedies])
    return tuple(Cure(*tried) for tried in zip(remedies, rows, strict=True) if tried[1]["stable"])


def _name(trial: Trial) -> str:
    return f"{trial.setup.columns['optimizer']} at lr={number(trial.lr)}"


def _overflow_at_start(lab: Lab, failed: Results) -> Iterator[Finding]:
    if trial := next((trial for trial, row in failed if row["non_finite_step"] == 0), None):
        cause = f"No rate is to blame: the loss overflows {trial.setup.dtype} before any step."
        cures = _cures(lab, trial, [{"dtype": "float64"}, {"init": "zeros"}])
        yield Finding("overflow_at_start", cause, cures=cures)


def _zero_over_zero(lab: Lab, failed: Results) -> Iterator[Finding]:
    at_once = (trial for trial, row in failed if row["nan_step"] == 1)
    if trial := next((t for t in at_once if t.setup.hyperparameters.get("eps") == 0), None):
        cause = (
            "Division by zero: a weight's first gradient is 0, and with eps=0 its step is 0/0 at "
            "any rate."
        )
        yield Finding("zero_over_zero", cause, cures=_cures(lab, trial, [{"optimizer.eps": 1e-8}]))


def _summed_loss(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, _ in failed:
        setup = trial.setup
        reduction, rows = setup.given["reduction"], setup.batch or setup.problem.rows
        if reduction.endswith("sum") and rows > 1 and setup.limit.kind:
            cause = (
                f"A summed loss: the gradient grows with the {rows:,} rows that it is summed over, "
                f"so rates must be {rows:,} times smaller than for a mean."
            )
            cures = _cures(lab, trial, [{"reduction": reduction.replace("sum", "mean")}])
            alone = "" if cures else f" A mean alone would not save {_name(trial)}."
            yield Finding("summed_loss", cause + alone, cures=cures)
            return


def _small_batch(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, _ in failed:
        setup = trial.setup
        if setup.batch and (momentum := setup.hyperparameters.get("momentum")):
            larger = 16 * setup.batch if 16 * setup.batch < setup.problem.rows else "full"
            # Under a sum, a larger batch is a larger step too.
            if cures := _cures(lab, trial, [{"batch_size": larger}]):
                cause = (
                    f"A batch too small for the momentum: momentum {number(momentum)} adds up the "
                    f"noise of batches of {setup.batch:,}, and {_name(trial)} fails."
                )
                cures += _cures(lab, trial, [{"optimizer.momentum": 0.0}])
                yield Finding("small_batch", cause, cures=cures)
            return


def _late_burst(lab: Lab, failed: Results) -> Iterator[Finding]:
    for trial, row in failed:
        if row["outcome"] == Outcome.RELAPSED and {"beta2", "alpha"} & set(
            trial.setup.hyperparameters
        ):
            cause = (
                f"Late bursts: {_name(trial)} settles and then bursts out at step "
                f"{row['relapse_step']:,.0f}. Once the gradients are tiny, its average of their "
                "squares decays until the step is too large."
            )
            remedies: list[Changes] = [{"optimizer": "amsgrad"}]
            if trial.setup.schedule.is_constant:
                remedies.append({"schedule": "cosine"})
            if cures := _cures(lab, trial, remedies):
                yield Finding("late_burst", cause, cures=cures)
            return


def _deceptively_flat(lab: Lab, noticed: Results) -> Iterator[Finding]:
    for trial, row in noticed:
        problem = trial.setup.problem.table_form
        assert problem
        if not (row["stable"] and row["gap"] < _FLAT_GAP and problem.optimum.weights is not None):
            continue
        signs = []
        if row["final_loss"] > 2 * row["optimum_loss"] > 1e-20 * problem.constant_loss:
            ratio = number(row["final_loss"] / row["optimum_loss"], 2)
            signs.append(f"is still {ratio} times the optimum's")
        if row["weight_error"] > 0.1 and 0 < len(problem.weight_names) == len(row["weights"]):
            best = problem.optimum.weights
            j = int(abs(row["weights"] - best).argmax())
            name = problem.weight_names[j]
            weight = "the intercept" if j == problem.design.features else f"the weight of {name}"
            signs.append(
                f"{weight} is {number(row['weights'][j], 2)} and should be {number(best[j])}"
            )
        if signs:
            looks = "counts as converged" if row["outcome"] == Outcome.CONVERGED else "looks flat"
            text = f"Not there yet: the loss of {_name(trial)} {looks}, but {', and '.join(signs)}."
            yield Finding("flat", text, cures=_closer(lab, trial, row))
            return


def _closer(lab: Lab, trial: Trial, row: Row) -> tuple[Cure, ...]:
    """A change under which the weights end near the optimum's."""
    changes: Changes = {}
    if trial.setup.given["scale"] == "none" and trial.setup.given["intercept"]:
        changes["scale"] = "standard"
    if row["outcome"] == Outcome.CONVERGED:
        changes["tol"] = trial.setup.tol * 1e-6
    after = lab.tune(lab.vary(trial, dict(changes))) if changes else None
    if after is None or not after.row["weight_error"] < min(0.1, row["weight_error"] / 2):
        return ()
    return (Cure(changes, after.row),)


def _transient(results: Results) -> Iterator[Finding]:
    for trial, row in results:
        is_under = row["lr_limit_kind"] == LimitKind.EXACT and trial.lr < row["lr_limit"]
        if is_under and row["start_loss"] > 0:
            rise = np.fmax(row["peak_loss"], row["curve_loss"].max()) / row["start_loss"]
            if 1 < rise < np.inf and (rise > 2 or not row["stable"]):
                yield Finding(
                    "transient",
                    f"A transient: the loss of {_name(trial)} first rises to {number(rise, 2)} "
                    "times its start. The rate is under the exact limit, so it comes back down.",
                )
                return
