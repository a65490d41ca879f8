"""What the judge says of one run."""

from typing import NamedTuple

from gdbench.kernels.layout import Array
from gdbench.results.columns import GAP_LEVELS


class Verdict(NamedTuple):
    """How one run went, named as the results columns. A number that does not apply is NaN.

    `steps_to_levels` has the steps to each of GAP_LEVELS.
    """

    outcome: str
    stable: bool
    unstable_because: str | None
    start_loss: float
    best_loss: float
    peak_loss: float
    final_loss: float
    gap: float
    spikes: int
    first_tol_step: float
    steps_to_tol: float
    relapse_step: float
    non_finite_step: float
    nan_step: float
    steps_to_levels: list[float]
    curve_steps: Array
    curve_loss: Array
    curve_gradient_norm: Array

    def columns(self) -> dict[str, object]:
        """The verdict's part of a results row."""
        named: dict[str, object] = self._asdict()
        del named["steps_to_levels"]
        named.update(zip(GAP_LEVELS, self.steps_to_levels, strict=True))
        return named
