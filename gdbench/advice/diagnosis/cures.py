"""Tries the cures that are settings, at the user's own rate."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from gdbench import words
from gdbench.advice.diagnosis.arithmetic import rows_in_words
from gdbench.advice.lab import Lab, Result
from gdbench.results.columns import Outcome, Row
from gdbench.results.finding import Cure
from gdbench.results.record import Changes
from gdbench.search.rates import columns_of, learned

# In the units of `progress`: below the first a run has not learned, and below the second not much.
STALLED, POOR = 0.1, 0.6
_OTHER_SEEDS, _BORROWED_RATES, _LARGER_EPS = 2, 3, 1e-4
SIXTEEN_BITS = ("float16", "bfloat16")


def progress(row: Row) -> float:
    """The share of the way to the floor that a stable run went; 0 for an unstable one.

    The way begins at the constant prediction's loss, or at the start where there is none.
    """
    if not row["stable"]:
        return 0.0
    if row["outcome"] == Outcome.CONVERGED:
        return 1.0
    top = row["start_loss"] if math.isnan(row["constant_loss"]) else row["constant_loss"]
    way = abs(top - np.nan_to_num(row["optimum_loss"]))
    return float(np.clip((top - row["final_loss"]) / way, 0, 1)) if way else 0.0


def has_progressed(row: Row) -> bool:
    """Whether a run is stable and went a good part of the way: more than `learns` asks."""
    return progress(row) >= STALLED


def learns(row: Row) -> bool:
    """Whether a run learns at all, in the sense of every answer."""
    return bool(learned(columns_of([row]), np.arange(1))[0])


def has_hardly_moved(row: Row) -> bool:
    """Whether a run kept over half of its first loss, however good that was."""
    return bool(row["final_loss"] > row["start_loss"] / 2)


def _steps_then_loss(row: Row) -> tuple[float, float]:
    """Ranks runs: those that converge by their steps, and after them the others by their loss."""
    has_converged = row["outcome"] == Outcome.CONVERGED
    return row["steps_to_tol"] if has_converged else math.inf, row["final_loss"]


class Cures:
    """Changes to one trial. `others` are the problem's results, among which lower rates are.

    Attributes:
        other_rates: the results that differ from the trial at most in their rate.
        on_any_seed: those that may differ in their seed as well.
    """

    def __init__(self, lab: Lab, result: Result, others: Sequence[Result]) -> None:
        self._lab, (self._trial, self._row) = lab, result
        self._setup = setup = self._trial.setup
        unseeded = lab.seeded(setup, 0)
        self.on_any_seed = [
            (trial, row)
            for trial, row in others
            if lab.seeded(trial.setup, 0) is unseeded and trial.iterations == self._trial.iterations
        ]
        self.other_rates = [(trial, row) for trial, row in self.on_any_seed if trial.setup is setup]
        # A loop makes its own updates, so only its rate and its seed can be changed.
        self._takes_settings = not setup.problem.loop_form

    def tried(self, changes: Changes, described: str = "") -> Cure:
        """The run with these settings. It works if it learns, and clearly more than before."""
        row = self._lab.run(self._lab.vary(self._trial, dict(changes)))
        gain = progress(row) - progress(self._row)
        return Cure(changes, row, has_progressed(row) and gain >= STALLED, described)

    def lower_rate(self) -> list[Cure]:
        """The lower rate that did best, if one learns."""
        best = next(iter(self._lower_and_learning(self.other_rates)), None)
        # The grid may have been run on another seed alone, so its best rates are run on this one.
        for leader in self._lower_and_learning(self.on_any_seed)[:_BORROWED_RATES]:
            row = self._lab.run(self._setup.trial(leader["lr"], self._trial.iterations))
            if learns(row):
                best = min(best or row, row, key=_steps_then_loss)
                break
        if best is None or (self._row["stable"] and progress(best) < progress(self._row) + STALLED):
            return []
        return [Cure({"lr": best["lr"]}, best)]

    def _lower_and_learning(self, results: Sequence[Result]) -> list[Row]:
        """The best first."""
        rows = [row for trial, row in results if trial.lr < self._trial.lr and learns(row)]
        return sorted(rows, key=_steps_then_loss)

    def clipping(self) -> list[Cure]:
        """At the 90th percentile of the norms in a run that learns, or else at the first norm.

        If that fails, at a tenth of it. A first norm can be absurd, so that try is at most 1.
        """
        if not self._takes_settings or self._setup.clip:
            return []
        sound = next((cure.row for cure in self.lower_rate()), None)
        norms = sound["curve_gradient_norm"] if sound else self._row["curve_gradient_norm"][:1]
        norms = norms[np.isfinite(norms) & (norms > 0)]
        if not len(norms):
            return []
        clip = float(f"{np.percentile(norms, 90):.1g}")
        source = (
            f"90th percentile at lr={words.number(sound['lr'])}" if sound else "size at the start"
        )
        cure = self.tried({"clip": clip}, f"with clip={clip:g} (the gradient norm's {source})")
        tighter = float(f"{clip / 10 if sound else min(clip / 10, 1):.1g}")
        return [cure if cure.works else self.tried({"clip": tighter})]

    def warm_up(self) -> list[Cure]:
        """Over a tenth of the budget."""
        steps = self._trial.iterations // 10
        if not self._takes_settings or self._setup.schedule.warmup or steps < 2:
            return []
        return [self.tried({"schedule.warmup": steps})]

    def more_bits(self) -> list[Cure]:
        """float32 first; if that works, bfloat16 in place of float16."""
        key = "dtype" if self._setup.dtype in SIXTEEN_BITS else "autocast"
        narrow = getattr(self._setup, key)
        if not self._takes_settings or narrow not in SIXTEEN_BITS:
            return []
        cures = [self._wider(key, "float32" if key == "dtype" else "none")]
        if cures[0].works and narrow == "float16":
            cures.append(self._wider(key, "bfloat16"))
        return cures

    def _wider(self, key: str, dtype: str) -> Cure:
        """Also works if it merely stays stable, or moves weights that rounding had held still."""
        cure, before = self.tried({key: dtype}), self._row
        is_freed = (
            has_hardly_moved(before) and 0 <= cure.row["final_loss"] < before["final_loss"] / 2
        )
        is_saved = math.isfinite(before["non_finite_step"])
        return cure._replace(works=cure.works or (cure.row["stable"] and (is_freed or is_saved)))

    def larger_eps(self) -> list[Cure]:
        """For an optimizer that has a small one."""
        eps = self._setup.hyperparameters.get("eps")
        if not (isinstance(eps, float | int) and eps < _LARGER_EPS):
            return []
        return [self.tried({"optimizer.eps": _LARGER_EPS if eps else 1e-8})]

    def full_batches(self) -> list[Cure]:
        """Without each epoch's last, short batch."""
        return [self.tried({"sampling": "drop_last"})]

    def random_start(self) -> list[Cure]:
        """From each layer's usual random weights."""
        return [self.tried({"init": "random"})] if self._takes_settings else []

    def other_seeds(self) -> list[Cure]:
        """The first of the next few seeds that works, if the seed matters and one does."""
        for seed in range(self._setup.seed + 1, self._setup.seed + 1 + _OTHER_SEEDS):
            if self._lab.seeded(self._setup, seed).seed != seed:
                break
            cure = self.tried({"seed": seed})
            if cure.works and progress(cure.row) >= POOR:
                return [cure]
        return []

    def without(self, rows: tuple[int, ...]) -> list[Cure]:
        """A TorchModel's run without these rows of its `x`, if they are at most half of them."""
        problem = self._setup.problem.torch_form
        smaller = (
            problem.without_rows(rows) if problem and 0 < 2 * len(rows) <= problem.rows else None
        )
        if smaller is None:
            return []
        batch = self._setup.batch
        batch = batch if batch and (batch < smaller.rows or self._setup.replace) else None
        setup = dataclasses.replace(self._setup, problem=smaller, batch=batch)
        row = self._lab.run(setup.trial(self._trial.lr, self._trial.iterations))
        return [Cure({}, row, row["stable"], f"without {rows_in_words(rows)}")]


def best_first(cures: Sequence[Cure]) -> tuple[Cure, ...]:
    """Those that work, and then the others, each in their given order."""
    return tuple(sorted(cures, key=lambda cure: not cure.works))
