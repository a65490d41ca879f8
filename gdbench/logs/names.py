"""The usual names of a log's metrics and params.

Each pattern matches a name's words, so `train/loss`, `train_loss` and `TrainLoss` are one name.
"""

import functools
import re
from collections.abc import Iterable

from gdbench.data.names import words_of

# The param of a run whose rate is known only from its file's name or folder.
RATE_IN_PATH = "the path's lr"
_TRAIN = r"(train|training|tr)"
_EACH_STEP = r"(step|batch|iter)"
# The likeliest first. A loss for each step shows more than one for each epoch.
_LOSSES = (
    rf"{_TRAIN} (loss {_EACH_STEP}|{_EACH_STEP} loss)|loss {_TRAIN} {_EACH_STEP}",
    rf"{_TRAIN} ?loss|loss {_TRAIN}",
    rf"loss {_EACH_STEP}|{_EACH_STEP} loss",
    r"loss",
    rf"({_TRAIN} )?(loss epoch|epoch loss)|loss {_TRAIN} epoch",
)
_HELD_OUT = r"(.* )?(val|valid|validation|test|eval|dev)( .*)?"
_RATE = r"(lr|learning ?rate)"
# Other rates, which follow from the one that was swept.
_SIDE_RATE = r"(.* )?(min|minimum|final|end|warmup|decay|gamma|factor|scale)( .*)?"
_OPTIMIZER = r"(.* )?(optimi[sz]er|optim|opt)( (name|type|class|cls|target|class path))?"
_BOOKKEEPING = (
    r"(.* )?(dirs?|dirpath|paths?|folder|file|filename|url|uri|u?u?id|date|time|timestamp|host"
    r"|hostname|port|pid|job|job num|commit|tags?|notes?|version|gpu|device|token|key|secret"
    r"|password|(run|job|exp|experiment|trial) ?(name|number|num)?)|name"
)


@functools.cache
def _has(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, words_of(name)))


def usual_losses(metrics: Iterable[str]) -> list[str]:
    """The metrics with a usual name for the training loss, the likeliest first."""
    listed = sorted(metrics)
    return [name for pattern in _LOSSES for name in listed if _has(pattern, name)]


def other_losses(metrics: Iterable[str]) -> list[str]:
    """The metrics that are some loss, without those on held-out data unless there are no others."""
    losses = sorted(name for name in metrics if _has(r".*loss.*", name))
    return [name for name in losses if not _has(_HELD_OUT, name)] or losses


def is_gradient_norm(name: str) -> bool:
    """Whether a metric is the norm of the whole gradient."""
    return _has(rf"({_TRAIN} )?(total )?grad(ient)? (2 0 )?norm( total| step)?", name)


def is_rate(name: str) -> bool:
    """Whether a param could be the learning rate."""
    return _has(rf"(.* )?{_RATE}( (init|initial|base|max|peak))?", name) and not is_side_rate(name)


def is_side_rate(name: str) -> bool:
    """Whether a param is a rate such as `min_lr`, which is often set from the main one."""
    return _has(rf"(.* )?{_RATE}( .*)?", name) and _has(_SIDE_RATE, name)


def is_rate_metric(name: str) -> bool:
    """Whether a metric follows the learning rate, as Lightning's `lr-Adam` does."""
    is_named = _has(rf"(.* )?{_RATE}|lr \w+( pg\d+)?", name)
    return is_named and not _has(r".* (momentum|decay)", name)


def is_optimizer(name: str) -> bool:
    """Whether a param could name the optimizer."""
    return _has(_OPTIMIZER, name)


def is_dataset(name: str) -> bool:
    """Whether a param could name the dataset."""
    return _has(r"(data|dataset)( (name|target))?", name)


def is_seed(name: str) -> bool:
    """Whether a param only tells repeats of one setting apart."""
    return _has(r"(.* )?(seed|random state|fold|repeat|replicate)|seed everything", name)


def is_bookkeeping(name: str) -> bool:
    """Whether a param says where or when a run was made, and not how."""
    return _has(_BOOKKEEPING, name)


def is_input_path(name: str) -> bool:
    """Whether a param that looks like bookkeeping may say what was trained, or on what."""
    return _has(r"name|(.* )?(model|data|dataset|train|pretrained) (.* )?(dir|path|file|id)", name)


def step_column(columns: Iterable[str]) -> str | None:
    """The column of a table that counts its steps, or else its epochs."""
    listed = list(columns)
    patterns = (r"((trainer|train) )?(global )?steps?", r"it|iter|iterations?|updates?", "epochs?")
    return next((name for pattern in patterns for name in listed if _has(pattern, name)), None)


def is_run_column(name: str) -> bool:
    """Whether a column of a table says which run each row belongs to."""
    return _has(r"(run|trial|experiment)( (id|name))?|name", name)


def is_progress(name: str) -> bool:
    """Whether a column of a table says how far a run has come."""
    return step_column([name]) is not None or _has("batch( idx)?", name)
