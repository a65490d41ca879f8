"""The layers of a run that blows up, or stays finite and does not learn."""

from typing import NamedTuple

import numpy as np

from gdbench.advice.diagnosis import layers
from gdbench.advice.diagnosis.cures import (
    POOR,
    STALLED,
    Cures,
    best_first,
    has_progressed,
    progress,
)
from gdbench.advice.diagnosis.probes import read_layers
from gdbench.advice.lab import Result
from gdbench.results.columns import Outcome, Row
from gdbench.results.finding import Finding
from gdbench.results.record import Chart

# The share of idle units that is a fault: in any run that does not learn, and in one whose
# outputs ignore its inputs.
_IDLE, _IDLE_IF_CONSTANT = 0.9, 0.7
_CONSTANT_OUTPUTS, _JUMP = 1e-3, 10


class Mechanism(NamedTuple):
    """A fault in the layers, with the picture that shows it.

    `at_any_rate` says that the outputs ignore the inputs throughout, and that no other seed helps.
    """

    finding: Finding
    charts: list[Chart]
    at_any_rate: bool = False


def explosion(result: Result, cures: Cures) -> Mechanism | None:
    """Looks at the start, and at the steps in which the gradient first jumps."""
    trial, row = result
    for reading in read_layers(trial, sorted({0, *_steps_of_jump(row)})):
        if finding := layers.exploding(reading):
            tried = best_first([*cures.clipping(), *cures.lower_rate()])
            return Mechanism(finding._replace(cures=tried), reading.charts())
    return None


def _steps_of_jump(row: Row) -> list[int]:
    norms = row["curve_gradient_norm"]
    curve = norms if np.isfinite(norms).any() else row["curve_loss"]
    jumps = np.flatnonzero(~(curve <= _JUMP * abs(curve[:1])))
    if row["stable"] or not len(jumps):
        return []
    step = int(row["curve_steps"][jumps[0]])
    return [max(step - 1, 0), step]


def blocked_gradient(result: Result, cures: Cures) -> Mechanism | None:
    """Dead or saturated units, or a vanishing gradient, at the end of a finite run."""
    trial, row = result
    readings = read_layers(trial, [0, trial.iterations], with_units=True)
    if len(readings) < 2:
        return None
    first, last = readings
    # A loop's constant loss is unknown, and its loss falls a long way as it learns the mean.
    is_constant = last.output_spread is not None and last.output_spread < _CONSTANT_OUTPUTS
    is_stalled = is_constant or progress(row) < STALLED
    if is_stalled and (finding := layers.zero_weights(last)):
        tried = cures.random_start()
        remedy = "" if any(cure.works for cure in tried) else finding.remedy
        return Mechanism(finding._replace(cures=tuple(tried), remedy=remedy), last.charts())
    if (layer := last.most_idle) is None:
        return None
    at_start = next((each.idle for each in first.layers if each.name == layer.name), 0.0)
    least = _IDLE_IF_CONSTANT if is_constant or row["outcome"] == Outcome.COLLAPSED else _IDLE
    # Where the signal fades with depth, biases decide the last layers, and many units idle.
    has_faded = layer.activation == "relu" and layer.idle < 1 and layers.vanishing(first, False)
    was_killed = any(progress(cure.row) > progress(row) + 0.3 for cure in cures.lower_rate())
    # A trained classifier's own sigmoid saturates, and its loss has little left to lose.
    may_be_trained = layer is last.layers[-1] and np.isnan(row["constant_loss"]) and not is_constant
    is_harmed = is_stalled or was_killed or (at_start >= _IDLE and progress(row) < POOR)
    if layer.idle >= least and is_harmed and not (has_faded or may_be_trained):
        finding = layers.dead_units(layer, last.step, from_start=at_start >= least)
        tried = cures.other_seeds() if at_start >= least else cures.lower_rate()
        is_cut = layer.activation == "relu" and at_start == 1 and is_constant and not tried
        return Mechanism(finding._replace(cures=tuple(tried)), last.charts(), is_cut)
    # A sound recurrence forgets too, so that is a fault only if no rate learns.
    through_time = not any(has_progressed(other) for _, other in cures.other_rates)
    is_the_rate = any(has_progressed(cure.row) for cure in cures.lower_rate())
    if is_stalled and not is_the_rate and (found := layers.vanishing(last, through_time)):
        return Mechanism(found, last.charts())
    return None
