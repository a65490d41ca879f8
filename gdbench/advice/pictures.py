"""What the report draws for a problem with two weights."""

from typing import Any

import numpy as np

from gdbench import words
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.function import FunctionProblem
from gdbench.report.summary import Group, Summary
from gdbench.session.driver import weights_along
from gdbench.session.live import Session
from gdbench.session.record import longest_budgets, problems_of
from gdbench.verdict.judge import log_steps

_MARKS = (0.1, 0.2, 0.4, 1.0)
_MOST_PICTURES, _MOST_PATHS, _MOST_POINTS = 6, 8, 400


def _listed(values: Array) -> list[Any]:
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in values.tolist()]


def pictures(session: Session, summary: Summary) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    for title, indices in problems_of(summary).items():
        groups = [summary.groups[i] for i in indices]
        problem = session.trials[groups[0].rows[0]].setup.problem
        drawable = problem.size == 2 and isinstance(problem, Supervised | FunctionProblem)
        if drawable and len(found) < _MOST_PICTURES and (rows := _chosen_rows(session, groups)):
            assert isinstance(problem, Supervised | FunctionProblem)
            found.append({"title": title, **_picture(session, summary, problem, rows)})
    return found


def _chosen_rows(session: Session, groups: list[Group]) -> list[int]:
    """Every rate if they are few; otherwise each optimizer's best, and one that fails."""
    groups = longest_budgets(session, groups)
    every = [int(row) for group in groups for row in group.rates.row]
    if len(every) <= _MOST_PATHS:
        return every
    best = [g.rates.row[i] for g in groups if (i := g.recommended or g.fastest) is not None]
    failing = [row for row in every if not session.rows[row]["stable"]]
    return [*best[: _MOST_PATHS - 1], *failing[:1]]


def _picture(
    session: Session, summary: Summary, problem: Supervised | FunctionProblem, rows: list[int]
) -> dict[str, Any]:
    best = problem.optimum.weights if isinstance(problem, Supervised) else None
    walks, paths = [], []
    for row in rows:
        trial, outcome = session.trials[row], session.rows[row]["outcome"]
        marks = [max(1, round(share * trial.iterations)) for share in _MARKS]
        steps = sorted({*log_steps(trial.iterations, 80)[1:].tolist(), *marks})
        start = problem.start(trial.setup.init, trial.setup.seed)
        walks.append(np.vstack([start, weights_along(trial, steps)]))
        own = [
            key
            for key in summary.axes
            if key.startswith(("optimizer.", "schedule", "batch", "clip", "dtype"))
        ]
        settings = [
            words.setting(key, trial.setup.columns[key])
            for key in own
            if key in trial.setup.columns
        ]
        label = " ".join(
            [trial.setup.columns["optimizer"], *settings, f"lr={words.number(trial.lr)}"]
        )
        paths.append(
            {
                "label": f"{label} ({outcome})",
                "stable": session.rows[row]["stable"],
                "steps": [0, *steps],
                "marks": [steps.index(m) + 1 for m in marks],
            }
        )

    stable = [walk for walk, row in zip(walks, rows, strict=True) if session.rows[row]["stable"]]
    seen = np.vstack([walks[0][:1], *stable, *([] if best is None else [best])])
    low, high = seen.min(axis=0), seen.max(axis=0)
    width = np.where(high > low, high - low, (high - low).max() or 1)
    x, y = np.linspace(low - 0.2 * width, high + 0.2 * width, 45 if problem.rows < 1e5 else 20).T
    for path, walk in zip(paths, walks, strict=True):
        # A path is drawn until just after it has left the picture for good.
        away = (abs(walk - low) > 3 * width).any(axis=1)
        gone = np.logical_and.accumulate((away | np.isnan(walk).any(axis=1))[::-1])[::-1]
        shown = np.where(
            (gone & np.roll(gone, 1))[:, None] & (np.arange(len(walk)) > 0)[:, None], np.nan, walk
        )
        path |= {"x": _listed(shown[:, 0]), "y": _listed(shown[:, 1]), "fit": None}
    picture = {
        "names": _weight_names(problem),
        "x": _listed(x),
        "y": _listed(y),
        "z": _contours(problem, x, y),
        "optimum": None if best is None else _listed(best),
        "paths": paths,
        "points": None,
        "fit": None,
        "private": False,
    }
    if isinstance(problem, Supervised) and problem.design.features == 1:
        finals = [
            walk[-1] if session.rows[row]["stable"] else None
            for walk, row in zip(walks, rows, strict=True)
        ]
        picture |= _fits(problem, paths, finals)
    return picture


def _weight_names(problem: Supervised | FunctionProblem) -> list[str]:
    if isinstance(problem, FunctionProblem):
        return ["w[0]", "w[1]"]
    names, features = problem.design.names, problem.design.features
    return [f"weight of {name}" for name in names[:features]] + names[features:]


def _contours(problem: Supervised | FunctionProblem, x: Array, y: Array) -> list[list[Any]]:
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    if isinstance(problem, Supervised):
        losses = problem.evaluate(points, "float64")[0]
    else:
        losses = np.array([problem.loss_if_defined(point) for point in points], float)
    excess = losses - np.fmin.reduce(losses)
    heights = np.log10(excess + 1e-3 * np.fmax.reduce(excess)).round(3)
    return [_listed(row) for row in heights.reshape(len(y), len(x))]


def _fits(
    problem: Supervised, paths: list[dict[str, Any]], finals: list[Array | None]
) -> dict[str, Any]:
    design = problem.design
    feature, target = design.x[:, 0] * design.spread[0] + design.shift[0], problem.y
    # Rounded outward, so that the chart's ends are not two of the user's values.
    along, (low, high) = np.linspace(*_around(feature), 40), _around(target)
    for path, weights in zip(paths, finals, strict=True):
        if weights is not None:
            scores = (along - design.shift[0]) / design.spread[0] * weights[0] + weights[1]
            path["fit"] = _listed(1 / (1 + np.exp(-scores)) if problem.classes else scores)
    sample = slice(None, None, -(-problem.rows // _MOST_POINTS))
    return {
        "fit": {
            "x": _listed(along),
            "range": [low, high],
            "names": [design.names[0], design.dataset.target],
        },
        "points": {"x": _listed(feature[sample]), "y": _listed(target[sample])},
        "private": bool(design.dataset.source),
    }


def _around(values: Array) -> tuple[float, float]:
    grain = 10 ** np.floor(np.log10(np.ptp(values) or 1) - 0.5)
    return float((np.floor(values.min() / grain) - 1) * grain), float(
        (np.ceil(values.max() / grain) + 1) * grain
    )
