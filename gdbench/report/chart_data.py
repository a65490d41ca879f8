"""The numbers from which the report's page draws its charts.

Numbers are rounded here, once, to the digits that the page shows.
"""

from typing import Any

import numpy as np
import pandas as pd

from gdbench.kernels.layout import Array
from gdbench.report.contents import Report
from gdbench.results.columns import GAP_LEVELS, Outcome, is_metric
from gdbench.words import cell

MOST_TRIALS = 200_000
_MOST_CURVES, _CURVES_A_GROUP = 4000, (4, 12)
_LOSS, _GAP, _COUNT = "%.6g", "%.3g", "%.0f"
_COUNTS = (*GAP_LEVELS, "steps_to_tol", "non_finite_step", "nan_step", "relapse_step", "spikes")
_OF_GROUPS = (
    *("lr_limit", "lr_limit_kind", "lr_guide", "edge_lr", "recommended_lr", "fastest_lr"),
    "floor_loss",
)
# Only runs made elsewhere have the last two.
_TEXTS = ("outcome", "unstable_because", "run_name", "run_status")


def chart_data(report: Report) -> dict[str, Any]:
    """All that the page's scripts read, ready for JSON."""
    summary, frame, table = report.summary, report.frame, report.table.iloc[:MOST_TRIALS]
    losses = ["start_loss", "final_loss", "peak_loss", *filter(is_metric, table.columns)]
    formats = dict.fromkeys(losses, _LOSS) | dict.fromkeys(_COUNTS, _COUNT) | {"gap": _GAP}
    return {
        "axes": {key: _coded(frame[key].map(_setting_text)) for key in summary.axes},
        "groups": _of_groups(report),
        "outcomes": list(Outcome),
        "has_floors": bool(_floors(table).notna().any()),
        "levels": GAP_LEVELS,
        "trials": {
            "group": summary.group_of[:MOST_TRIALS].tolist(),
            "counts": summary.counts[:MOST_TRIALS].astype(int).tolist(),
            "seed": table["seed"].tolist(),
            "stable": table["stable"].astype(int).tolist(),
            **{key: _coded(table[key]) for key in ("lr", *_TEXTS) if key in table},
        },
        "numbers": {
            key: _joined(summary.column(key)[:MOST_TRIALS], style)
            for key, style in formats.items()
            if not np.isnan(summary.column(key)).all()
        },
        "curves": _curves(report),
        "profile": report.profile(),
        "pictures": report.record["pictures"],
        "evidence": [answer["charts"] for answer in report.record["answers"]],
    }


def _setting_text(value: object) -> str:
    return "" if pd.isna([value]).all() else cell(value)


def _joined(values: Array, style: str) -> str:
    """A list of numbers as text, which unlike JSON can hold NaN and infinity."""
    return ",".join([style] * len(values)) % tuple(values.tolist())


def _listed(values: "pd.Series | pd.Index") -> list[Any]:
    """For JSON: None stands for what is missing or infinite."""
    return [None if pd.isna(v) or v in (np.inf, -np.inf) else v for v in values.tolist()]


def _coded(column: pd.Series) -> dict[str, list[Any]]:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return {"codes": codes.tolist(), "values": _listed(pd.Index(distinct))}


def _of_groups(report: Report) -> dict[str, list[Any]]:
    summary = report.summary
    frame = report.frame[list(_OF_GROUPS)].assign(
        tol=[summary.column("tol")[group.rows[0]] for group in summary.groups],
        passes_per_step=[group.passes_per_step for group in summary.groups],
        seconds_per_step=[summary.seconds_a_step(group) for group in summary.groups],
    )
    return {key: _listed(frame[key]) for key in frame.columns}


def _floors(table: pd.DataFrame) -> pd.Series:
    """Each trial's floor where the user or a reference solver has given it, and otherwise NaN."""
    return table["target_loss"].astype(float).fillna(table["optimum_loss"])


def _charted_rows(report: Report) -> list[int]:
    """For each group a spread of rates, with the best one and the first unstable one.

    Of a rate's seeds, one that fails is shown, or else the one with the most spikes.
    """
    table = report.table[["lr", "stable", "spikes", "seed", "curve_steps"]]
    table = table.assign(group=report.summary.group_of, spikes=-table["spikes"])
    table = table[(table["curve_steps"].map(len) > 0) & (table.index < MOST_TRIALS)]
    table = table.sort_values(["group", "lr", "stable", "spikes", "seed"])
    table = table[~table.duplicated(["group", "lr"]) | table["lr"].isna()]
    best = report.frame["recommended_lr"].fillna(report.frame["fastest_lr"]).to_numpy()
    each = int(np.clip(_MOST_CURVES // len(best), *_CURVES_A_GROUP))
    group, stable = table["group"].to_numpy(), table["stable"].to_numpy()
    is_best = table["lr"].to_numpy() == best[group]
    chosen: list[int] = []
    for places in np.split(np.arange(len(table)), np.flatnonzero(np.diff(group)) + 1):
        if len(chosen) >= _MOST_CURVES:
            break
        if len(places) > each:
            spread = np.linspace(0, len(places) - 1, each - 2).round().astype(int)
            places = places[np.unique([*spread, is_best[places].argmax(), stable[places].argmin()])]
        chosen += places.tolist()
    rows: list[int] = table.index[chosen].tolist()
    return rows


def _curves(report: Report) -> dict[str, Any]:
    """The charted trials' curves. Lists of steps that several trials have are sent once."""
    table = report.table.iloc[_charted_rows(report)]
    floors = _floors(table)
    steps: dict[str, int] = {}
    curves = []
    columns = table["curve_steps"], table["curve_loss"], table["curve_gradient_norm"]
    for row, floor, at, losses, norms in zip(table.index, floors, *columns, strict=True):
        curves.append(
            {
                "row": row,
                "steps": steps.setdefault(_joined(at, _COUNT), len(steps)),
                "loss": _joined(losses, _LOSS),
                "excess": _joined(losses - floor, _GAP) if np.isfinite(floor) else "",
                "gradient_norm": _joined(norms, _LOSS),
            }
        )
    return {"steps": list(steps), "trials": curves}
