"""What in the data makes a problem hard. A remedy is offered only if a run bears it out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbench import words
from gdbench.advice.lab import Attempt, Lab
from gdbench.kernels.layout import Array
from gdbench.optimizers import catalog
from gdbench.problems.builtin.curvature import steepest_direction
from gdbench.problems.builtin.supervised import Supervised
from gdbench.results.columns import Outcome
from gdbench.results.finding import Cure, Finding
from gdbench.results.record import Changes
from gdbench.trials import Trial
from gdbench.words import number

_MOST_FEATURES, _SAMPLE_ROWS = 1000, 5000
_UNEVEN_SIZES, _OFFSET, _COLLINEAR = 5, 3, 50


class _Column(NamedTuple):
    name: str
    mean: float
    spread: float

    @property
    def size(self) -> float:
        return float(np.hypot(self.mean, self.spread))


def _cure(changes: Changes, attempt: Attempt) -> tuple[Cure]:
    """The attempt's rate suits its optimizer alone, so that is named too where it has a name."""
    name = attempt.row["optimizer"]
    named: Changes = {"optimizer": name} if name in catalog.built_in_names() else {}
    return (Cure(changes | named, attempt.row),)


def data_causes(lab: Lab, trial: Trial) -> Iterator[Finding]:
    """The findings in a built-in model's table, as this trial's settings feel them."""
    problem = trial.setup.problem.table_form
    if not problem or not problem.design.features:
        return
    design = problem.design
    means, spreads = (values[: design.features] for values in design.matrix.moments())
    columns = list(map(_Column, design.names, means.tolist(), spreads.tolist()))
    if not spreads.any():
        return
    yield from _far_row(lab, trial, problem)
    if trial.setup.given["scale"] == "none":
        yield from _scale_and_offset(lab, trial, problem, [c for c in columns if c.spread])
    if design.features <= _MOST_FEATURES and problem.convex:
        yield from _collinear(lab, trial, problem, means, spreads)
    yield from _target_offset(lab, trial, problem)
    if problem.convex and problem.classes and problem.optimum.at_infinity:
        yield from _separable(lab, trial, problem)


def _far_row(lab: Lab, trial: Trial, problem: Supervised) -> Iterator[Finding]:
    design, dataset = problem.design, problem.design.dataset
    steepest = steepest_direction(problem)
    shares = design.matrix.times(steepest) ** 2
    far = int(shares.argmax())
    share = shares[far] / shares.sum()
    if share < max(0.5, 3 / problem.rows) or problem.rows < 4 or len(design.names) > problem.rows:
        return
    index = int(np.arange(len(dataset.y))[design.training][far])
    place = (
        f"row {index + 1}"
        if dataset.lines is None or dataset.source == "memory"
        else f"line {dataset.lines[index]}"
    )
    values = design.matrix.rows(slice(far, far + 1))[0]
    column = design.names[int(abs(values * steepest)[: design.features].argmax())]
    text = (
        f"One far row: {place} supplies {share:.0%} of the curvature, through its value of "
        f"{column}."
    )
    others = dataset.without_row(index)
    cures: tuple[Cure, ...] = ()
    if len(np.unique(others.y)) > 1:
        without = lab.tune(lab.vary(trial, {"dataset.name": "file", "dataset.path": others}))
        if without:
            gain = problem.sharpness / without.trial.setup.problem.sharpness
            text += f" It makes the loss bend {number(gain, 2)} times as much."
            cures = (Cure({}, without.row, described="without it"),)
    yield Finding("far_row", f"{text} Check it; if it is right, keep it.", cures=cures)


def _scale_and_offset(
    lab: Lab, trial: Trial, problem: Supervised, columns: list[_Column]
) -> Iterator[Finding]:
    ones = [_Column("the intercept's", 1, 0)] if problem.design.intercept else []
    smallest, *_, largest = sorted([*columns, *ones] * 2, key=lambda column: column.size)
    shifted = max(columns, key=lambda column: abs(column.mean) / column.spread)
    causes = {}
    is_all_offset = largest.spread and abs(largest.mean) > 10 * largest.spread
    if largest.size > _UNEVEN_SIZES * smallest.size and not is_all_offset:
        odd, other = (largest, smallest) if largest.spread else (smallest, largest)
        causes["scale"] = (
            f"Scale: the values of column {odd.name} are about {number(odd.size, 2)} in size, "
            f"against {number(other.size, 2)} for {other.name}{'' if other.spread else ' column'}. "
            "The large one caps the rate, and at that rate the small one's weight barely moves."
        )
    if ones and abs(shifted.mean) > _OFFSET * shifted.spread:
        shifted = largest if is_all_offset else shifted
        causes["offset"] = (
            f"Offset: column {shifted.name} lies around {number(shifted.mean, 4)} but varies by "
            f"only {number(shifted.spread, 2)}, so its weight and the intercept pull against each "
            "other."
        )
    # Without an intercept, centring would change the model.
    if not causes or not ones:
        yield from (Finding(kind, text) for kind, text in causes.items())
        return
    before, after = lab.tune(trial), lab.tune(lab.vary(trial, {"scale": "standard"}))
    if after and after.beats(before):
        cures = _cure({"scale": "standard"}, after)
        yield Finding(next(iter(causes)), " ".join(causes.values()), cures=cures)


def _collinear(
    lab: Lab, trial: Trial, problem: Supervised, means: Array, spreads: Array
) -> Iterator[Finding]:
    design, varying = problem.design, np.flatnonzero(spreads)
    sample = design.matrix.rows(slice(None, None, max(1, problem.rows // _SAMPLE_ROWS)))[:, varying]
    standard = (sample - means[varying]) / spreads[varying]
    values, vectors = np.linalg.eigh(standard.T @ standard / len(sample))
    # An exact duplicate adds a flat direction, which costs nothing.
    weakest = int(np.argmax(values > 1e-11 * values[-1]))
    condition = values[-1] / values[weakest]
    if not condition > _COLLINEAR:
        return
    loadings = abs(vectors[:, weakest])
    order = np.argsort(-loadings)[: max(2, np.count_nonzero(loadings > loadings.max() / 3))]
    names = [design.names[j] for j in varying[np.sort(order)]]
    pair = f" (correlation {np.corrcoef(sample[:, order].T)[0, 1]:.4g})" if len(order) == 2 else ""
    text = (
        f"Collinear columns: {words.some(names, 4)} nearly determine each other{pair}. "
        "Standardizing does not help with that: the loss still bends "
        f"{number(condition, 2)} times as much in one direction as in another."
    )
    scaled: Changes = {"scale": "standard"} if design.intercept else {}
    plain = lab.tune(lab.vary(trial, {"optimizer": "gd", **scaled}))
    remedies: list[Changes] = [{"optimizer": "momentum", **scaled}]
    # Under a penalty, other columns would make another problem.
    if design.intercept and not problem.l2 and not design.dataset.is_sparse:
        remedies.insert(0, {"optimizer": "gd", "scale": "orthogonal"})
    tried = ((changes, lab.tune(lab.vary(trial, dict(changes)))) for changes in remedies)
    cures = tuple(Cure(changes, a.row) for changes, a in tried if a and a.beats(plain))
    yield Finding("collinear", text, cures=cures)


def _target_offset(lab: Lab, trial: Trial, problem: Supervised) -> Iterator[Finding]:
    setup, mean = trial.setup, float(f"{problem.y.mean():.6g}")
    applies = problem.model.least_squares and problem.design.intercept and setup.init == "zeros"
    if not applies or problem.size > 12 or not 0 < 30 * problem.y.std() < abs(mean):
        return
    start = [0.0] * (problem.size - 1) + [mean]
    before, after = lab.tune(trial), lab.tune(lab.vary(trial, {"init": tuple(start)}))
    if after and after.beats(before):
        text = (
            f"Offset: the target lies around {number(mean)} but varies by only "
            f"{number(problem.y.std(), 2)}, so the intercept has far to go. Start it there."
        )
        yield Finding("offset", text, cures=_cure({"init": start}, after))


def _separable(lab: Lab, trial: Trial, problem: Supervised) -> Iterator[Finding]:
    extent = (
        "The classes are separable"
        if problem.optimum_loss == 0
        else "Some rows' classes are separable"
    )
    text = (
        f"{extent}, so no finite optimum exists: the weights grow for ever, which is not "
        "divergence."
    )
    l2 = float(f"{0.01 * problem.rows * problem.factor_for(problem.rows):.2g}")
    penalty: Changes = {"l2": l2}
    cures: tuple[Cure, ...] = ()
    for changes in (penalty, penalty | {"scale": "standard"}):
        after = lab.tune(lab.vary(trial, dict(changes)))
        if after and after.row["outcome"] == Outcome.CONVERGED:
            text, cures = f"{text} A penalty gives one.", _cure(changes, after)
            break
    yield Finding("separable", text, cures=cures)
