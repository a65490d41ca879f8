"""One of gdbench's rules, run on tensors that have a row of weights for each trial."""

from collections.abc import Mapping

import torch

from gdbench.optimizers.program import FIXED, GRADIENT_AT, OPERATIONS, PER_WEIGHT, TESTS, Program


class RuleState:
    """The weights and the rule's state. They change in place, and nothing waits for the device.

    `settings` has the rule's hyperparameters and `lr`, each with a value for every trial.

    Attributes:
        weights: what the trials have learnt.
        gradient: where the caller puts it for the next update.
        point: where the next gradient is to be taken. For most rules it is `weights` itself.
    """

    def __init__(
        self, program: Program, weights: torch.Tensor, settings: Mapping[str, list[float]]
    ) -> None:
        self._program = program
        # Numbers that are the same for all weights are kept as exactly as the device can.
        self._exact = torch.float32 if weights.device.type == "mps" else torch.float64
        self._values = {
            name: torch.tensor(values, dtype=self._exact, device=weights.device)[:, None]
            for name, values in settings.items()
        }
        column = torch.zeros_like(self._values["lr"])
        for name, index in program.outputs:
            is_vector = program.nodes[index].varies == PER_WEIGHT
            self._values[name] = torch.zeros_like(weights if is_vector else column)
        self._values |= {"t": column, "w": weights, "g": torch.zeros_like(weights)}
        if GRADIENT_AT in self._values:
            self._values[GRADIENT_AT].copy_(weights)
        self._prepare()

    def _prepare(self) -> None:
        self.weights, self.gradient = self._values["w"], self._values["g"]
        self.point = self._values.get(GRADIENT_AT, self.weights)
        nodes = self._program.nodes
        used = self._program.needed_for((i for _, i in self._program.outputs), lambda _: False)
        self._changing = [index for index in used if nodes[index].varies != FIXED]
        self._last_use = {arg: index for index in self._changing for arg in nodes[index].args}
        self._fixed: dict[int, torch.Tensor] = {}
        for index in used:
            if nodes[index].varies == FIXED:
                self._fixed[index] = self._compute(index, self._fixed, self._values)

    def _compute(
        self, index: int, known: dict[int, torch.Tensor], inputs: Mapping[str, torch.Tensor]
    ) -> torch.Tensor:
        nodes = self._program.nodes
        op, args, varies, value = nodes[index]
        if op == "input":
            return inputs[str(value)]
        if op == "number":
            return torch.full_like(inputs["t"], value)
        if op == "sum":
            return known[args[0]].sum(1, keepdim=True, dtype=self._exact)
        is_narrowed = varies == PER_WEIGHT and self.weights.dtype != self._exact
        operands = (
            known[arg].to(self.weights.dtype)
            if is_narrowed and nodes[arg].op not in TESTS
            else known[arg]
            for arg in args
        )
        return (OPERATIONS[op].apply or getattr(torch, op))(*operands)

    def update(self, factor: float) -> None:
        """One update from `gradient`, at `factor` times each trial's rate."""
        self._values["t"] += 1
        inputs = self._values | {"lr": self._values["lr"] * factor}
        outputs = dict(self._program.outputs)
        known = dict(self._fixed)
        for index in self._changing:
            known[index] = self._compute(index, known, inputs)
            for arg in self._program.nodes[index].args:
                if self._last_use[arg] == index and arg not in outputs.values():
                    known.pop(arg, None)
        # A state that is set to another's old value must be read before that is overwritten.
        new = {
            name: known[index].clone() if self._program.nodes[index].op == "input" else known[index]
            for name, index in outputs.items()
        }
        for name, value in new.items():
            self._values[name].copy_(value)

    def keep(self, rows: list[int]) -> None:
        """Go on with these trials only."""
        self._values = {name: value[rows] for name, value in self._values.items()}
        self._prepare()
