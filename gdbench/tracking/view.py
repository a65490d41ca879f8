"""The view of a sweep in MLflow's UI: its runs in order of rate, their columns and their curves.

MLflow reads a shared view from a tag of the experiment, in a format of its own.
"""

import json
import math
import random
from typing import Any
from urllib.parse import urlencode

import numpy as np

from gdbench.results.columns import Row, cells
from gdbench.tracking import runs
from gdbench.tracking.address import DEFAULT_WORKSPACE
from gdbench.tracking.store import Store

# Enough trials to tell which settings a sweep varies and which curves it has.
_SAMPLED_TRIALS = 2000
_SECTION = {"uuid": "curves", "name": "Curves", "display": True, "columns": 1}
_NAME = "attributes.`Run Name`"
# In pixels. A metric is shown with all its digits, and at the usual width loses its exponent.
_NAME_WIDTH, _METRIC_WIDTH, _TEXT_WIDTH = 280, 195, 110


def save(store: Store, sweep: str) -> str:
    """Save the view of a sweep, and return its path on the UI's server."""
    members = sorted(store.members(sweep).values())
    rows = list(store.rows(random.Random(0).sample(members, min(len(members), _SAMPLED_TRIALS))))
    widths = _column_widths(rows)
    state = {
        "searchFilter": f"tags.`{runs.sweep_tag(sweep)}` != ''",
        "orderByKey": "metrics.`lr`",
        "orderByAsc": True,
        "startTime": "ALL",
        "lifecycleFilter": "Active",
        "selectedColumns": [column for column in widths if column != _NAME],
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [_SECTION],
        "compareRunCharts": [
            _chart(metric, rows, column)
            for metric, column in runs.CURVES.items()
            if any(len(cells(row)[column]) for row in rows)
        ],
    }
    key = f"gdbench-{sweep}"
    store.tag_experiment(f"mlflow.sharedViewState.{key}", json.dumps(state))
    query = {"workflowType": "machine_learning", "viewStateShareKey": key}
    if store.address.workspace != DEFAULT_WORKSPACE:
        query["workspace"] = store.address.workspace
    return f"/#/experiments/{store.experiment_id}/runs?{urlencode(query)}"


def _column_widths(rows: list[Row]) -> dict[str, int]:
    """The columns to show, in order. The verdict comes first, where a narrow window shows it."""
    widths = {_NAME: _NAME_WIDTH, "tags.`outcome`": _TEXT_WIDTH}
    if any(row["unstable_because"] not in (None, "outcome") for row in rows):
        widths["tags.`unstable_because`"] = _TEXT_WIDTH
    widths["metrics.`final_loss`"] = _METRIC_WIDTH
    if any(math.isfinite(row["validation_loss"]) for row in rows):
        widths["metrics.`validation_loss`"] = _METRIC_WIDTH
    widths["metrics.`lr`"] = _METRIC_WIDTH
    swept = [key for key in ("dataset", "optimizer") if len({cells(r)[key] for r in rows}) > 1]
    swept += runs.varying_settings(map(cells, rows))
    return widths | {f"params.`{runs.safe_key(key)}`": _TEXT_WIDTH for key in swept}


def _chart(metric: str, rows: list[Row], column: str) -> dict[str, Any]:
    """A chart of one curve, framed on the stable runs: one that blows up would flatten them."""
    values = np.concatenate([[], *(cells(row)[column] for row in rows if row["stable"])])
    values = values[np.isfinite(values) & (values != 0)]
    chart: dict[str, Any] = {
        "uuid": metric,
        "metricSectionId": _SECTION["uuid"],
        "type": "LINE",
        "metricKey": metric,
        "scaleType": "log",
        "xAxisScaleType": "log",
        "xAxisKey": "step",
        # Left out, this means smoothing, which shows a loss of 1e-16 as 0.02.
        "lineSmoothness": 0,
        "runsCountToCompare": 100,
    }
    if len(values):
        low, high = values.min(), values.max()
        if low > 0:
            chart["range"] = {"yMin": math.log10(low) - 0.3, "yMax": math.log10(high) + 2}
        else:
            chart |= {"scaleType": "linear", "range": {"yMin": low, "yMax": 2 * high - low}}
    return chart
