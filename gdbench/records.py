"""What a trial leaves behind: outcomes, column names and versions."""

from enum import StrEnum
from typing import Any

from gdbench.errors import StoreError

# The layout of stored runs and result files. Every earlier one must still open.
FORMAT_VERSION = 1
# Part of every trial id. Raise it when a setting would give other numbers or another verdict.
NUMERICS_VERSION = 1

# The results do not keep the weights of a larger model.
MOST_WEIGHTS = 100_000

# One trial's settings and results, by column name.
Row = dict[str, Any]


class Outcome(StrEnum):
    """From best to worst."""

    CONVERGED = "converged"
    SLOW = "slow"
    PLATEAU = "plateau"
    OSCILLATING = "oscillating"
    RELAPSED = "relapsed"
    DIVERGING = "diverging"
    NON_FINITE = "non_finite"
    ERROR = "error"


STABLE_OUTCOMES = (Outcome.CONVERGED, Outcome.SLOW, Outcome.PLATEAU)

# Gaps at which the steps are kept besides `tol`, loosest first.
GAP_LEVELS = {
    "steps_to_1e-1": 1e-1,
    "steps_to_1e-2": 1e-2,
    "steps_to_1e-3": 1e-3,
    "steps_to_1e-4": 1e-4,
}
NUMBER_COLUMNS = (
    "final_loss",
    "best_loss",
    "start_loss",
    "optimum_loss",
    "gap",
    "first_tol_step",
    "steps_to_tol",
    *GAP_LEVELS,
    "relapse_step",
    "non_finite_step",
    "nan_step",
    "weight_error",
    "validation_loss",
    "validation_accuracy",
    "epochs",
    "wall_time_s",
    "lr_limit",
    "lr_guide",
)
TEXT_COLUMNS = ("lr_limit_kind", "error", "machine")
CURVE_COLUMNS = ("curve_steps", "curve_loss")
LIST_COLUMNS = ("weights", *CURVE_COLUMNS)
# What a run of the trial decides, as opposed to its settings.
MEASURED_COLUMNS = ("outcome", "stable", *NUMBER_COLUMNS, *TEXT_COLUMNS, *LIST_COLUMNS)
IDENTITY_COLUMNS = ("trial_id", "problem_id", "run_id", "reused", "format_version")
RESULT_COLUMNS = (*MEASURED_COLUMNS, *IDENTITY_COLUMNS)


def check_format(version: int, what: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format version {version}, and this gdbench reads up to version "
            f"{FORMAT_VERSION}. Upgrade gdbench to open it."
        )
