from benchopt import BaseObjective


class Objective(BaseObjective):
    name = "least squares"

    def set_data(self, x, y):
        self.x, self.y = x, y

    def get_objective(self):
        return {"x": self.x, "y": self.y}

    def evaluate_result(self, w):
        return {"value": ((self.x @ w - self.y) ** 2).mean()}

    def get_one_result(self):
        return {"w": self.x[0] * 0}
