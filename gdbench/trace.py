"""What engines emit. Everything after them reads only this and the facts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gdbench.kernels.layout import Array


class Signal(NamedTuple):
    """One quantity over a stretch: `values[i, j]` is at `steps[i]`, for the trace's `runs[j]`.

    Step t is the state after t updates. `values` is float64, and lasts until the next trace.
    """

    steps: Array
    values: Array


@dataclass(frozen=True)
class Ending:
    """Every run of a block at the end of one budget: each array has a row for each run.

    Attributes:
        weights: may have no columns, where they are too many to keep or cannot be seen.
        seconds: the time spent on updates.
        gradient_evaluations: None where there is one for each update.
        output_spread: how far the outputs differ between inputs, as their largest standard
            deviation over a sample of rows divided by their largest size. It is 0, or rounding
            error, if they ignore the inputs. None where outputs cannot be seen.
        scores: further results columns, such as `validation_loss`.
        recheck: where losses are samples, the mean loss of these weights on batches from all over
            the data, and its standard error, as two columns. None or NaN if it was not taken.
    """

    weights: Array
    seconds: Array
    gradient_evaluations: Array | None = None
    output_spread: Array | None = None
    scores: Mapping[str, Array] = field(default_factory=dict)
    recheck: Array | None = None


@dataclass(frozen=True)
class Trace:
    """A stretch of several runs. Runs are numbered by their place in their block.

    Attributes:
        runs: the run in each column of the signals. One that is lost may be left out, and one
            may have several columns, which are then equal.
        loss: what the verdict rests on: at every step, or at the checkpoints that were asked for.
        non_finite_step, nan_step: for every run of the block, the first step so far at which a
            weight was not finite, or was NaN; infinity for none.
        gradient_norm: of the gradient taken at each step, before clipping.
        batch_loss: each step's own loss, where `loss` is taken at checkpoints only.
        evaluations: the gradients taken so far, where an update may take several.
        endings: the budgets that this stretch passed.
        last_step: set if the runs came to their own end at this step, before their budget. The
            signals then hold them whole, from step 0.
        errors: the runs that the user's code ended in this stretch, with its message.
    """

    runs: Array
    loss: Signal
    non_finite_step: Array
    nan_step: Array
    gradient_norm: Signal | None = None
    batch_loss: Signal | None = None
    evaluations: Signal | None = None
    endings: Mapping[int, Ending] = field(default_factory=dict)
    last_step: int | None = None
    errors: Mapping[int, str] = field(default_factory=dict)
