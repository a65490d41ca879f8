import itertools

import numpy as np
from benchopt import BaseSolver
from benchopt.stopping_criterion import NoCriterion
from descent import steps


class Solver(BaseSolver):
    """Evaluated every 100 steps, which with `-n 10` makes 1,000."""

    name = "descent"
    parameters = {  # noqa: RUF012
        "optimizer": ["gd", "momentum", "adagrad", "adam"],
        "lr": np.geomspace(1e-6, 1, 12).tolist(),
    }
    stopping_criterion = NoCriterion(strategy="callback")

    def set_objective(self, x, y):
        self.x, self.y = x, y

    def get_next(self, stop_val):
        return stop_val + 1

    def run(self, callback):
        walk = steps(self.x, self.y, self.optimizer, self.lr)
        with np.errstate(all="ignore"):
            self.w = next(walk)[0]
            while callback():
                self.w = next(itertools.islice(walk, 99, None))[0]

    def get_result(self):
        return {"w": self.w}
