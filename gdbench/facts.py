"""What is known of a trial before it runs. The judge reads this and the trace, and no more."""

import math
from enum import Enum, auto
from typing import NamedTuple

from gdbench.results.columns import LimitKind


class Noise(Enum):
    """What is random in a run.

    Attributes:
        NONE: nothing; the loss is known exactly at every step.
        UPDATES: the updates are random, and the loss is taken on all the data at checkpoints.
        LOSSES: each loss is itself a random sample, such as a batch's own.
    """

    NONE = auto()
    UPDATES = auto()
    LOSSES = auto()


class Limit(NamedTuple):
    """The rate above which theory predicts instability. Empty where it has nothing to say."""

    rate: float = math.nan
    kind: LimitKind | None = None


class Facts(NamedTuple):
    """Declared by the user or measured on the problem. A number that is not known is NaN.

    Attributes:
        optimum_loss: the least loss, where a reference solver has shown it.
        lower_bound: a loss that cannot be undercut, though it may be out of reach.
        constant_loss: the loss of the best prediction that ignores the inputs.
        untrained_loss: the loss at weights of 0: a yardstick that does not hang on the start.
        start_ceiling: where losses are samples, one that they hardly pass at the starting weights.
        pass_length: the updates in one pass over the data.
        target_loss: the loss that the user is content with.
        tol: the gap within which a run has converged.
        rounding: the relative error of one arithmetic operation.
        can_collapse: true for networks and users' own code.
    """

    optimum_loss: float = math.nan
    lower_bound: float = math.nan
    constant_loss: float = math.nan
    untrained_loss: float = math.nan
    start_ceiling: float = math.nan
    pass_length: float = math.nan
    target_loss: float = math.nan
    tol: float = 1e-6
    noise: Noise = Noise.NONE
    rounding: float = 2.0**-52
    convex: bool = False
    can_collapse: bool = True
    limit: Limit = Limit()
