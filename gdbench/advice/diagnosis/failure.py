"""Replays a run that ended in NaN, infinity or an exception, and watches the failing step."""

import contextlib
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gdbench import usercode
from gdbench.advice.diagnosis.numpy_values import NumpyValues
from gdbench.advice.diagnosis.origin import Hazard, Origin
from gdbench.advice.diagnosis.places import place_of_error
from gdbench.advice.diagnosis.replay import Replay, batch_rows, may_use_torch, replay
from gdbench.kernels.layout import Array
from gdbench.results.record import Chart, Line
from gdbench.trials import Trial

log = logging.getLogger("gdbench")
_STEPS_SHOWN = 60
# What Python's own arithmetic raises where NumPy's would return NaN or infinity.
_ARITHMETIC_ERRORS: dict[type, Hazard] = {
    OverflowError: Hazard.EXP,
    ZeroDivisionError: Hazard.DIVISION,
}


@dataclass
class Failure:
    """How a run ended.

    Attributes:
        step: the first with a bad loss or bad weights, or with an exception.
        losses, gradient_norms: at each step, up to that one.
        origin: None if the bad value could not be followed.
        batch_size: the rows that a PyTorch model was last given; 0 if that is not known.
        in_evaluation: whether only the loss in evaluation mode failed.
    """

    step: int = -1
    losses: list[float] = field(default_factory=list)
    gradient_norms: list[float] = field(default_factory=list)
    error: BaseException | None = None
    origin: Origin | None = None
    batch_size: int = 0
    in_evaluation: bool = False

    @property
    def last_loss(self) -> float:
        """The last one that is finite."""
        return next(filter(math.isfinite, reversed(self.losses)), math.nan)

    @property
    def was_well(self) -> bool:
        """Whether the loss had fallen, and stayed down until the very step of the failure."""
        losses = np.array([loss for loss in self.losses if math.isfinite(loss)])
        if len(losses) < 3:
            return False
        # The median is that of a batch's noise, since a blow-up takes only the last few steps.
        noise = float(np.median(abs(np.diff(losses, 2)))) if len(losses) > 12 else 0.0
        allowed = losses.min() + 0.25 * (losses[0] - losses.min()) + 3 * min(noise, abs(losses[0]))
        return bool(losses[-2:].max() <= allowed and np.median(losses[-5:]) < losses[0])

    def chart(self) -> Chart:
        """The loss and the gradient's norm on the way to the failure."""
        first = max(0, self.step - _STEPS_SHOWN)
        series = [
            Line(
                name=name,
                x=[float(step) for step in range(first, len(values))],
                y=[value if math.isfinite(value) else None for value in values[first:]],
            )
            for name, values in (("loss", self.losses), ("gradient norm", self.gradient_norms))
            if np.isfinite(values[first:]).any()
        ]
        return Chart(
            title="Before the failure",
            kind="lines",
            x_title="step",
            y_title="loss and gradient norm",
            log_y=all(value is None or value > 0 for line in series for value in line["y"]),
            series=series,
            marks={"fails": self.step},
        )


def find_failure(trial: Trial, last: int) -> Failure | None:
    """None if the run does not fail by step `last`. Only the steps that fail are watched."""
    failure = _first_bad_step(trial, last)
    if failure:
        _follow(trial, failure)
    return failure


def _first_bad_step(trial: Trial, last: int) -> Failure | None:
    failure = Failure()
    with replay(trial) as run:
        try:
            while run.step < last and not (failure.losses and run.has_failed()):
                run.advance()
                failure.losses.append(run.loss)
                failure.gradient_norms.append(run.gradient_norm)
            failure.in_evaluation = not run.has_failed()
            if failure.in_evaluation and math.isfinite(run.evaluate()):
                return None
        except usercode.FAILURES as error:
            failure.error = error
        failure.step = run.step
    return failure


def _follow(trial: Trial, failure: Failure) -> None:
    # A loop may yield after its update, so its bad value can be two steps old.
    window = 3 if trial.setup.problem.loop_form else 2
    batches: dict[int, Array | None] = {}
    with replay(trial) as run:
        origins: list[Origin] = []
        try:
            run.advance_to(failure.step - (0 if failure.in_evaluation else window))
            with _watching(trial, run, failure, origins):
                while run.step < failure.step:
                    try:
                        run.advance()
                    finally:
                        batches[run.step] = batch_rows(run)
                if failure.in_evaluation:
                    run.evaluate()
        except usercode.FAILURES as error:
            if type(error) is not type(failure.error):
                log.debug("The code does not run while watched. %s", usercode.explain(error))
                return
            origins += _raised_by_arithmetic(error, run.step)
        origin = next((o for o in origins if o.hazard is not Hazard.UNSEEN), None)
        failure.origin = origin
        if origin and run.learner:
            from gdbench.advice.diagnosis.pytorch.data import locate

            everything = run.learner.problem.row_numbers
            batch = everything if failure.in_evaluation else batches.get(origin.step)
            failure.origin = locate(origin, run.learner, batch)


@contextlib.contextmanager
def _watching(trial: Trial, run: Replay, failure: Failure, origins: list[Origin]) -> Iterator[None]:
    """Afterwards, `origins` has what PyTorch's watcher blames and then what NumPy's does."""
    with contextlib.ExitStack() as watchers:
        numpy_values = NumpyValues(run)
        watchers.callback(lambda: origins.extend(filter(None, [numpy_values.blamed])))
        if may_use_torch(trial):
            from gdbench.advice.diagnosis.pytorch.modules import Modules
            from gdbench.advice.diagnosis.pytorch.values import TorchValues

            modules = Modules()
            watchers.enter_context(modules.watching())
            watchers.callback(lambda: setattr(failure, "batch_size", modules.batch_rows))
            torch_values = watchers.enter_context(TorchValues(modules, run))
            watchers.callback(lambda: origins.extend(filter(None, [torch_values.blamed])))
        if not run.learner:
            watchers.enter_context(numpy_values.watching())
        yield


def _raised_by_arithmetic(error: BaseException, step: int) -> list[Origin]:
    hazard = _ARITHMETIC_ERRORS.get(type(error))
    if isinstance(error, ValueError) and "math domain error" in str(error):
        hazard = Hazard.OTHER
    place = place_of_error(error)
    return [Origin(hazard, 0, "", place, step=step)] if hazard and place else []
