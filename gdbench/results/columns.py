"""What a trial leaves behind: outcomes, columns and versions."""

import functools
import math
from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypedDict

from gdbench.errors import StoreError

if TYPE_CHECKING:
    from gdbench.kernels.layout import Array

# The layout of stored runs and result files. Every earlier one must still open.
FORMAT_VERSION = 2
# Part of every trial id. Raise it when a setting would give other numbers or another verdict.
NUMERICS_VERSION = 2

# The results do not keep the weights of a larger model.
MOST_WEIGHTS = 100_000

# One setting's value as a table holds it. A list is written as in an override.
Cell = str | int | float | bool | None


class Outcome(StrEnum):
    """How a run ends, from best to worst."""

    CONVERGED = "converged"
    SLOW = "slow"
    PLATEAU = "plateau"
    OSCILLATING = "oscillating"
    RELAPSED = "relapsed"
    COLLAPSED = "collapsed"
    DIVERGING = "diverging"
    NON_FINITE = "non_finite"
    ERROR = "error"


class Instability(StrEnum):
    """Why a run is not stable."""

    OUTCOME = "outcome"
    ABOVE_START = "above_start"
    OVERSHOOT = "overshoot"
    PAST_LIMIT = "past_limit"


class LimitKind(StrEnum):
    """What theory promises of a limit."""

    EXACT = "exact"
    MEAN_SQUARE = "mean_square"
    SAFE_BOUND = "safe_bound"


# Gaps at which the steps are kept besides `tol`, loosest first.
GAP_LEVELS = {
    "steps_to_1e-1": 1e-1,
    "steps_to_1e-2": 1e-2,
    "steps_to_1e-3": 1e-3,
    "steps_to_1e-4": 1e-4,
}
_LevelSteps = TypedDict(
    "_LevelSteps",
    {
        "steps_to_1e-1": float,
        "steps_to_1e-2": float,
        "steps_to_1e-3": float,
        "steps_to_1e-4": float,
    },
)


class Measured(_LevelSteps):
    """What a run of a trial decides. A number that does not apply is NaN.

    It also has `validation_NAME` for each of a problem's own metrics.
    """

    outcome: str
    stable: bool
    unstable_because: str | None
    final_loss: float
    best_loss: float
    start_loss: float
    peak_loss: float
    optimum_loss: float
    constant_loss: float
    gap: float
    spikes: float
    first_tol_step: float
    steps_to_tol: float
    relapse_step: float
    non_finite_step: float
    nan_step: float
    weight_error: float
    validation_loss: float
    validation_accuracy: float
    epochs: float
    gradient_evaluations: float
    evaluations_to_tol: float
    wall_time_s: float
    lr_limit: float
    lr_guide: float
    lr_limit_kind: str | None
    error: str | None
    machine: str | None
    weights: "Array"
    curve_steps: "Array"
    curve_loss: "Array"
    curve_gradient_norm: "Array"
    run_id: str | None
    reused: bool


class Row(Measured):
    """One trial's results and settings. It also has each setting that is not named here."""

    dataset: str
    optimizer: str
    lr: float
    iterations: int
    seed: int
    trial_id: str
    problem_id: str
    format_version: int


NUMBER_COLUMNS = (
    *("final_loss", "best_loss", "start_loss", "peak_loss", "optimum_loss", "constant_loss"),
    *("gap", "spikes", "first_tol_step", "steps_to_tol", *GAP_LEVELS),
    *("relapse_step", "non_finite_step", "nan_step"),
    *("weight_error", "validation_loss", "validation_accuracy"),
    *(
        "epochs",
        "gradient_evaluations",
        "evaluations_to_tol",
        "wall_time_s",
        "lr_limit",
        "lr_guide",
    ),
)
TEXT_COLUMNS = ("unstable_because", "lr_limit_kind", "error", "machine")
CURVE_COLUMNS = ("curve_steps", "curve_loss", "curve_gradient_norm")
LIST_COLUMNS = ("weights", *CURVE_COLUMNS)
MEASURED_COLUMNS = ("outcome", "stable", *NUMBER_COLUMNS, *TEXT_COLUMNS, *LIST_COLUMNS)
IDENTITY_COLUMNS = ("trial_id", "problem_id", "run_id", "reused", "format_version")
RESULT_COLUMNS = (*MEASURED_COLUMNS, *IDENTITY_COLUMNS)
# What only the tables of runs made elsewhere have.
LOGGED_COLUMNS = ("run_name", "run_status", "logged_steps")
_RESULTS = frozenset((*RESULT_COLUMNS, *LOGGED_COLUMNS))


@functools.cache
def is_metric(key: str) -> bool:
    """Whether a column holds a score on held-out data, such as one of a problem's own metrics."""
    return key.startswith("validation_")


@functools.cache
def is_setting(key: str) -> bool:
    """Whether a column says what was run, and not what came of it."""
    return key not in _RESULTS and not is_metric(key)


def cells(row: Measured) -> Mapping[str, Any]:
    """A row for code that goes through its columns by name."""
    return row


def blank() -> dict[str, Any]:
    """Every measured column, empty."""
    import numpy as np

    return {
        **dict.fromkeys(MEASURED_COLUMNS),
        **dict.fromkeys(NUMBER_COLUMNS, math.nan),
        **dict.fromkeys(LIST_COLUMNS, np.empty(0)),
        "curve_steps": np.arange(0),
        "run_id": None,
        "reused": False,
    }


def check_format(version: int, what: str) -> None:
    """Refuse what a later gdbench wrote."""
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format version {version}, and this gdbench reads up to version "
            f"{FORMAT_VERSION}. Upgrade gdbench to open it."
        )
