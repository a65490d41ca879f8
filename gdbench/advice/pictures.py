"""What the report draws for a problem with two weights."""

import math
from typing import Any

import numpy as np

from gdbench import words
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.problem import Problem
from gdbench.report.summary import Summary
from gdbench.search.groups import Group
from gdbench.session.driver import weights_along
from gdbench.session.live import Session
from gdbench.session.record import problems_of
from gdbench.trials import Trial
from gdbench.verdict.judge import log_steps

# Shares of the budget at which a path has a mark.
_MARKS = (0.1, 0.2, 0.4, 1.0)
_MOST_PICTURES, _MOST_PATHS, _MOST_POINTS = 6, 8, 400
_NAMED_SETTINGS = ("optimizer.", "schedule", "batch", "clip", "dtype")


def pictures(session: Session, summary: Summary) -> list[dict[str, Any]]:
    """For each problem with two weights: the loss's contours, some trials' paths, and their fits.

    A picture holds a user's own rows only if an option allows it.
    """
    found: list[dict[str, Any]] = []
    for title, indices in problems_of(summary).items():
        groups = [summary.groups[i] for i in indices]
        problem = session.trials[groups[0].rows[0]].setup.problem
        drawable = problem.size == 2 and (problem.table_form or problem.function_form)
        if drawable and len(found) < _MOST_PICTURES and (rows := _chosen_rows(session, groups)):
            found.append({"title": title, **_picture(session, summary, problem, rows)})
    return found


def _listed(values: Array) -> list[float | None]:
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values.tolist()]


def _chosen_rows(session: Session, groups: list[Group]) -> list[int]:
    """Every rate if they are few; otherwise each optimizer's best, and one that fails."""
    groups = [group for group in groups if group.is_longest]
    every = [int(row) for group in groups for row in group.rates.row]
    if len(every) <= _MOST_PATHS:
        return every
    places = [(g, g.fastest if g.recommended is None else g.recommended) for g in groups]
    best = [int(group.rates.row[place]) for group, place in places if place is not None]
    failing = [row for row in every if not session.rows[row]["stable"]]
    return [*best[: _MOST_PATHS - 1], *failing[:1]]


def _picture(
    session: Session, summary: Summary, problem: Problem, rows: list[int]
) -> dict[str, Any]:
    table = problem.table_form
    optimum = table.optimum.weights if table else None
    paths, walks = [], []
    for row in rows:
        trial, result = session.trials[row], session.rows[row]
        marks = [max(1, round(share * trial.iterations)) for share in _MARKS]
        steps = sorted({0, *log_steps(trial.iterations, 80).tolist(), *marks})
        start = problem.start(trial.setup.init, trial.setup.seed)
        walks.append(np.vstack([start, weights_along(trial, steps[1:])]))
        paths.append(
            {
                "label": f"{_label(trial, summary.axes)} ({result['outcome']})",
                "stable": result["stable"],
                "steps": steps,
                "marks": [steps.index(mark) for mark in marks],
            }
        )

    stable = [walk for walk, path in zip(walks, paths, strict=True) if path["stable"]]
    seen = np.vstack([walks[0][:1], *stable, *([] if optimum is None else [optimum])])
    low, high = seen.min(axis=0), seen.max(axis=0)
    width = np.where(high > low, high - low, (high - low).max() or 1)
    x, y = np.linspace(low - 0.2 * width, high + 0.2 * width, 45 if problem.rows < 1e5 else 20).T
    for path, walk in zip(paths, walks, strict=True):
        shown = _while_in_sight(walk, low, width)
        path |= {"x": _listed(shown[:, 0]), "y": _listed(shown[:, 1]), "fit": None}
    picture = {
        "names": _weight_names(problem),
        "x": _listed(x),
        "y": _listed(y),
        "z": _contours(problem, x, y),
        "optimum": None if optimum is None else _listed(optimum),
        "paths": paths,
        "points": None,
        "fit": None,
        "private": False,
    }
    if table and table.design.features == 1 and table.design.intercept:
        options = session.planner.outline.options
        picture |= _fits(table, paths, walks)
        picture["private"] = bool(table.design.dataset.source)
        if not picture["private"] or options["report.rows"] or options["tracking.upload_rows"]:
            picture["points"] = _points(table)
    return picture


def _label(trial: Trial, swept: list[str]) -> str:
    columns = trial.setup.columns
    named = [key for key in swept if key.startswith(_NAMED_SETTINGS) and key in columns]
    settings = [words.setting(key, columns[key]) for key in named]
    return " ".join([str(columns["optimizer"]), *settings, f"lr={words.number(trial.lr)}"])


def _while_in_sight(walk: Array, corner: Array, width: Array) -> Array:
    """The walk, with NaN from the second step after it has left the picture for good."""
    near = np.flatnonzero((abs(walk - corner) <= 3 * width).all(axis=1))
    shown = walk.copy()
    shown[near.max(initial=-1) + 2 :] = np.nan
    return shown


def _weight_names(problem: Problem) -> list[str]:
    table, names = problem.table_form, problem.weight_names
    if not table or not names:
        return ["w[0]", "w[1]"]
    features = table.design.features
    return [f"weight of {name}" for name in names[:features]] + names[features:]


def _contours(problem: Problem, x: Array, y: Array) -> list[list[float | None]]:
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    if function := problem.function_form:
        losses = function.losses_at(points)
    else:
        assert problem.table_form
        losses = problem.table_form.evaluate(points, "float64")[0]
    excess = losses - np.fmin.reduce(losses)
    heights = np.log10(excess + 1e-3 * np.fmax.reduce(excess)).round(3)
    return [_listed(row) for row in heights.reshape(len(y), len(x))]


def _feature(problem: Supervised) -> Array:
    """The one feature's values, in its own units."""
    design = problem.design
    values: Array = design.x[:, 0] * design.spread[0] + design.shift[0]
    return values


def _fits(problem: Supervised, paths: list[dict[str, Any]], walks: list[Array]) -> dict[str, Any]:
    """Give each stable path its final predictions, and return the axes of their chart."""
    design = problem.design
    along = np.linspace(*_around(_feature(problem)), 40)
    for path, walk in zip(paths, walks, strict=True):
        if path["stable"]:
            slope, intercept = walk[-1]
            scores = (along - design.shift[0]) / design.spread[0] * slope + intercept
            path["fit"] = _listed(problem.model.loss.prediction(scores))
    names = [design.names[0], design.dataset.target]
    return {"fit": {"x": _listed(along), "range": list(_around(problem.y)), "names": names}}


def _points(problem: Supervised) -> dict[str, list[float | None]]:
    sample = slice(None, None, math.ceil(problem.rows / _MOST_POINTS))
    return {"x": _listed(_feature(problem)[sample]), "y": _listed(problem.y[sample])}


def _around(values: Array) -> tuple[float, float]:
    """The values' range, rounded outward so that its ends do not give two of them away."""
    grain = 10 ** np.floor(np.log10(np.ptp(values) or 1) - 0.5)
    low, high = np.floor(values.min() / grain) - 1, np.ceil(values.max() / grain) + 1
    return float(low * grain), float(high * grain)
