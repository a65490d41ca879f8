"""Where a value that is not finite comes from, in NumPy or in PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from gdbench.advice.diagnosis.places import Place


class Hazard(Enum):
    """The way in which an operation leaves the finite numbers.

    Attributes:
        DOMAIN: an inverse function such as acos, at or past the end of its range.
        EMPTY: a mean over no values, or a spread of one value or of equal ones.
        OVERFLOW: ordinary arithmetic on huge numbers.
        MASK: an infinity that the code wrote on purpose.
        ALL_MASKED: a softmax over nothing but masked values.
        MASK_IN_SUM: a mask's infinity met 0, or another infinity.
        DATA: the value was there before the step began.
        LABEL: a class or token number out of range.
        UNSEEN: it came out of code that cannot be watched, such as another framework's.
    """

    LOG = auto()
    ROOT = auto()
    DIVISION = auto()
    EXP = auto()
    DOMAIN = auto()
    EMPTY = auto()
    OVERFLOW = auto()
    MASK = auto()
    ALL_MASKED = auto()
    MASK_IN_SUM = auto()
    DATA = auto()
    LABEL = auto()
    OTHER = auto()
    UNSEEN = auto()


class Stage(Enum):
    """A part of a training step."""

    FORWARD = auto()
    BACKWARD = auto()
    UPDATE = auto()


# By NumPy's and PyTorch's names.
_OPERATIONS = {
    Hazard.LOG: "log log2 log10 log1p xlogy logit",
    Hazard.ROOT: "sqrt rsqrt hypot",
    Hazard.DIVISION: "div divide reciprocal addcdiv",
    Hazard.EXP: "exp exp2 expm1 sinh cosh",
    Hazard.DOMAIN: "acos asin atanh acosh arccos arcsin arctanh arccosh erfinv",
    Hazard.EMPTY: "mean var std var_mean std_mean nll_loss_forward nll_loss2d_forward",
}
HAZARDS = {name: hazard for hazard, names in _OPERATIONS.items() for name in names.split()}


@dataclass
class Origin:
    """The operation that made a bad value out of good ones.

    Attributes:
        order: rises with the time at which it was made.
        array: for bad data, the name of the array that holds it, where that is known.
        value: the input that the operation could not take, where it is known; or the bad datum.
        rows: the places along the first axis that are bad, where that axis is the batch's.
        in_batch: whether `rows` count from the start of one batch, which has `batch_rows`.
        highest: for a label, the highest that the operation takes.
        may_be_mask: it holds no bad value but -inf, and no operation failed to make it.
    """

    hazard: Hazard
    order: int
    operation: str
    place: Place | None = None
    module: str = ""
    step: int = 0
    array: str = ""
    stage: Stage = Stage.FORWARD
    dtype: str = ""
    value: float | None = None
    rows: tuple[int, ...] = ()
    in_batch: bool = False
    batch_rows: int = 0
    highest: int = 0
    may_be_mask: bool = False


def likeliest(origins: Iterable[Origin]) -> Origin | None:
    """Of the bad values that met in an operation, the earliest, and a mask only if all are."""
    return min(origins, key=lambda origin: (origin.may_be_mask, origin.order), default=None)
