"""The report as one offline page. The page draws its charts from the trials' columns."""

import functools
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gdbench import machine
from gdbench.kernels.layout import Array
from gdbench.report.digest import Digest
from gdbench.results.columns import GAP_LEVELS, Outcome
from gdbench.words import cell

_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("common.js", "map.js", "lines.js", "pictures.js")
_MOST_CURVES, _CURVES_A_GROUP = 6000, 12
_MOST_TRIALS = 200_000


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    return environment.from_string((_PAGE / "report.html").read_text("utf-8"))


def _plotly() -> str:
    return (machine.library_folder("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")


def _integers(values: Array) -> list[int | None]:
    finite = np.isfinite(values)
    whole = np.where(finite, np.rint(values), 0).astype(np.int64).astype(object)
    listed: list[int | None] = np.where(finite, whole, np.array(None)).tolist()
    return listed


def _logarithms(values: Array) -> list[int | None]:
    """Thousandths of a decade: short to write, and finer than a chart can show."""
    with np.errstate(all="ignore"):
        return _integers(1000 * np.log10(np.where(values <= 0, 1e-320, values)))


def _coded(column: pd.Series) -> dict[str, Any]:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return {"codes": codes.tolist(), "values": distinct.tolist()}


def _curves(digest: Digest) -> list[dict[str, Any]]:
    """For each group a spread of rates, with the recommended one and the first unstable one."""
    column, groups = digest.summary.column, digest.summary.groups
    each = min(_CURVES_A_GROUP, max(3, _MOST_CURVES // len(groups)))
    floors = np.where(
        np.isnan(column("target_loss")), column("optimum_loss"), column("target_loss")
    )
    lowest = digest.table.groupby("problem_id")["best_loss"].transform("min").to_numpy()
    floors = np.where(np.isnan(floors), np.fmin(lowest, 0), floors)
    curves = []
    for group in groups[: _MOST_CURVES // 3]:
        rates = group.rates
        if not len(rates.lr):
            continue
        spread = np.linspace(
            0, len(rates.lr) - 1, each if len(rates.lr) <= each else each - 2
        ).round()
        special = [group.recommended or 0, np.argmin(rates.stable)]
        for row in rates.row[np.unique([*spread, *special]).astype(int)]:
            losses = column("curve_loss")[row]
            curve = {
                "steps": column("curve_steps")[row].tolist(),
                "excess": _logarithms(losses - floors[row]),
            }
            curves.append({"row": int(row), "floor": float(floors[row]), **curve})
    return curves


def _data(digest: Digest) -> dict[str, Any]:
    summary, frame = digest.summary, digest.frame
    table = digest.table.iloc[:_MOST_TRIALS]
    marks = ["lr_limit", "lr_limit_kind", "lr_guide", "edge_lr", "recommended_lr"]
    steps = [*GAP_LEVELS, "steps_to_tol", "non_finite_step", "nan_step", "relapse_step"]
    updates = np.fmin(table["nan_step"].to_numpy(), table["iterations"].to_numpy())
    outcomes = [outcome.value for outcome in Outcome]
    return {
        "axes": {key: _coded(frame[key].map(cell)) for key in summary.axes},
        "groups": {key: [v if v == v else None for v in frame[key].tolist()] for key in marks},
        "tol": [float(summary.column("tol")[group.rows[0]]) for group in summary.groups],
        "passes": _logarithms(np.array([group.passes_per_step for group in summary.groups])),
        "outcomes": outcomes,
        "trials": {
            "group": summary.group_of[:_MOST_TRIALS].tolist(),
            "lr": _coded(table["lr"]),
            "outcome": pd.Index(outcomes).get_indexer(pd.Index(table["outcome"])).tolist(),
            "stable": table["stable"].astype(int).tolist(),
            "gap": _logarithms(table["gap"].to_numpy()),
            "step_time": _logarithms(table["wall_time_s"].to_numpy() / updates),
            **{key: _integers(table[key].to_numpy()) for key in steps},
        },
        "curves": [curve for curve in _curves(digest) if curve["row"] < _MOST_TRIALS],
        "profile": digest.profile(),
        "pictures": digest.record["pictures"],
    }


def render(digest: Digest) -> str:
    data = json.dumps(_data(digest), separators=(",", ":"), allow_nan=False)
    return _template().render(
        digest=digest,
        record=digest.record,
        uncharted=max(0, len(digest.table) - _MOST_TRIALS),
        style=(_PAGE / "report.css").read_text("utf-8"),
        plotly=_plotly(),
        # Inside a script element, only `<` can end the text.
        data=data.replace("<", r"\u003c"),
        script="\n".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS),
    )
