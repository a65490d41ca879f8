"""Reads Adam's state."""

import numpy as np

from gdbench.engines.pytorch.learner import Learner
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.training import as_array


def step_sizes(learner: Learner) -> Array:
    """What multiplies each weight's mean gradient in an update at lr=1, as one vector."""
    (optimizer,) = learner.updater.optimizers
    own, sizes = learner.setup.hyperparameters, []
    for weight in learner.training.parameters:
        if state := optimizer.state.get(weight):
            squares = as_array(state["exp_avg_sq"]) / (1 - own["beta2"] ** float(state["step"]))
            # A weight that has never had a gradient does not move.
            sizes.append(np.where(squares > 0, 1 / (np.sqrt(squares) + own["eps"]), 0).ravel())
        else:
            sizes.append(np.zeros(weight.numel()))
    return np.concatenate(sizes)
