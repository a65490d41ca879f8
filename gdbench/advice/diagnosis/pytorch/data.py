"""Finds a bad value's tensor and rows in a TorchModel's own data."""

import dataclasses
from typing import Any

from torch.utils._pytree import keystr, tree_leaves_with_path

from gdbench.advice.diagnosis.origin import Hazard, Origin
from gdbench.advice.diagnosis.pytorch.modules import first_axis, tensors_in
from gdbench.engines.pytorch.learner import Learner
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.data import Rows

_IGNORED_LABEL = -100


def locate(origin: Origin, learner: Learner, batch: Array | None) -> Origin:
    """The origin, with its rows numbered as in the user's `x` where there is one."""
    if origin.hazard in (Hazard.DATA, Hazard.LABEL):
        return _in_the_data(origin, learner) or dataclasses.replace(origin, rows=())
    if batch is None:
        return origin
    rows = sorted(batch[list(origin.rows)].tolist()) if len(batch) == origin.batch_rows else []
    return dataclasses.replace(origin, rows=tuple(dict.fromkeys(rows)), in_batch=False)


def _named_tensors(learner: Learner) -> list[tuple[str, Any]]:
    data = learner.problem.data
    parts = {"x": data.x, "y": data.y} if isinstance(data, Rows) else {"batch": learner.batch}
    return [
        (name + keystr(path), leaf)
        for name, part in parts.items()
        for path, leaf in tree_leaves_with_path(part)
        if tensors_in(leaf) and leaf.ndim
    ]


def _in_the_data(origin: Origin, learner: Learner) -> Origin | None:
    named = _named_tensors(learner)
    is_label = origin.hazard is Hazard.LABEL
    for name, tensor in reversed(named) if is_label and origin.operation != "embedding" else named:
        if not is_label:
            bad = ~tensor.isfinite()
        elif (tensor == origin.value).any():
            bad = ((tensor < 0) | (tensor > origin.highest)) & (tensor != _IGNORED_LABEL)
        else:
            continue
        if rows := first_axis(bad):
            numbers = learner.problem.row_numbers
            if numbers is not None:
                rows = tuple(sorted(numbers[list(rows)].tolist()))
            return dataclasses.replace(
                origin,
                array=name,
                rows=rows,
                in_batch=numbers is None,
                value=float(tensor[bad][0]),
            )
    return None
