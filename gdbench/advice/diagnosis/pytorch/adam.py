"""Reads Adam's state."""

import numpy as np

from gdbench.engines.pytorch.learner import Learner
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.training import as_array


def mean_squares(learner: Learner) -> Array:
    """The running mean of each weight's squared gradient, as one vector."""
    (optimizer,) = learner.updater.optimizers
    parts = (
        as_array(state["exp_avg_sq"]).ravel()
        if (state := optimizer.state.get(weight))
        else np.zeros(weight.numel())
        for weight in learner.training.parameters
    )
    return np.concatenate(list(parts))
