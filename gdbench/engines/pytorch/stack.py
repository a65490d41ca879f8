"""Several trials on the CPU, whose weights are stacked and updated by gdbench's rules."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch

from gdbench.engines.pytorch.lanes import Final, Lanes, Reading
from gdbench.engines.pytorch.packed_state import PackedState, can_pack
from gdbench.engines.pytorch.stacked_module import StackedModule, stackable_kernels
from gdbench.engines.pytorch.twins import Twin, twin_of
from gdbench.problems.pytorch import evaluation
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.recipe import Group
from gdbench.problems.pytorch.rule_state import RuleState
from gdbench.trials import Trial

# A checkpoint takes as many lanes at once as have about this much to compute on, in bytes.
_CHECKPOINT_BYTES = 2**24


class Stack(Lanes):
    """The trials may differ in their rate, their hyperparameters and where they clip."""

    def __init__(self, trials: Sequence[Trial], budget: int) -> None:
        super().__init__(trials, budget)
        twins = [twin for trial in trials if (twin := twin_of(trial.setup))]
        self.looks_ahead = twins[0].rule.looks_ahead
        self._groups, habits = self.training.groups, self.problem.habits
        parameters = [parameter for group in self._groups for parameter in group.parameters]
        with self.training.isolation:
            self._states = [_state(group, trials, twins) for group in self._groups]
            self._module = StackedModule(self.training, parameters, habits, len(trials))
            self._clips = parameters[0].new_tensor([trial.setup.clip or 0 for trial in trials])
            self._arrange()

    def _arrange(self) -> None:
        """Give each parameter its views of the states' rows."""
        self._points = [view.requires_grad_() for view in self._views("point")]
        self._weights, self._gradients = self._views("weights"), self._views("gradient")
        self._was_finite = True

    def _views(self, name: str) -> list[torch.Tensor]:
        views = []
        for group, state in zip(self._groups, self._states, strict=True):
            parts = getattr(state, name).split([p.numel() for p in group.parameters], 1)
            for parameter, part in zip(group.parameters, parts, strict=True):
                views.append(part.view(len(part), *parameter.shape).detach())
        return views

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        with super().surroundings(), stackable_kernels():
            yield

    def _backward(self, batch: Batch, is_first: bool) -> torch.Tensor:
        losses = self._module.map(lambda: self.training.loss_of(batch), self._points)
        weight = torch.full_like(losses, 1 / self.setup.accumulate)
        gradients = torch.autograd.grad(losses, self._points, weight)
        (torch._foreach_copy_ if is_first else torch._foreach_add_)(self._gradients, gradients)
        return losses.detach()

    def _norms(self, name: str, order: float) -> torch.Tensor:
        norms = [torch.linalg.vector_norm(getattr(s, name), order, 1) for s in self._states]
        return (
            norms[0] if len(norms) == 1 else torch.linalg.vector_norm(torch.stack(norms), order, 0)
        )

    def read(self) -> Reading:
        count = self.setup.accumulate
        losses = [self._backward(self._next_batch(), not place) for place in range(count)]
        loss = losses[0] if count == 1 else torch.stack(losses).mean(0)
        self._norm = norm = self._norms("gradient", 2)
        # This saves a pass over the weights.
        is_finite = math.isfinite((loss + norm).sum())
        is_sound, self._was_finite = is_finite and self._was_finite, is_finite
        return Reading(loss, norm, None if is_sound else self._norms("weights", math.inf))

    def update(self) -> None:
        factor = self._next_factor()
        for state in self._states:
            if self.setup.clip:
                state.gradient.mul_((self._clips / (self._norm + 1e-6)).clamp(max=1)[:, None])
            state.update(factor)

    def whole_losses(self) -> torch.Tensor:
        problem, habits = self.problem, self.problem.habits
        each = min(problem.checkpoint_rows * habits.bytes_per_row, evaluation.PART_BYTES)
        at_once = int(_CHECKPOINT_BYTES / each)
        if at_once > 1:
            with contextlib.suppress(RuntimeError), evaluation.measuring(self.training, habits):
                # Some layers take a path in evaluation mode that cannot be stacked.
                return self._module.map(self._whole_loss, self._weights, at_once)
        return torch.stack([self._whole_loss() for _ in self._each_lane()])

    def finals(self) -> list[Final]:
        return [self._final() for _ in self._each_lane()]

    def _each_lane(self) -> Iterator[int]:
        """Have the module hold each lane in turn, ready to be measured."""
        for lane in range(len(self._clips)):
            self._module.load(self._weights, lane)
            with evaluation.measuring(self.training, self.problem.habits):
                yield lane

    def keep(self, lanes: list[int]) -> None:
        for part in (*self._states, self._module):
            part.keep(lanes)
        self._clips, self._norm = self._clips[lanes], self._norm[lanes]
        self._arrange()
        self._was_finite = False


def _state(group: Group, trials: Sequence[Trial], twins: Sequence[Twin]) -> RuleState | PackedState:
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in group.parameters])
    weights, program = flat.repeat(len(trials), 1), twins[0].rule.program
    settings = {
        name: [group.settings.get(name, twin.hyperparameters[name]) for twin in twins]
        for name in twins[0].hyperparameters
    }
    settings["lr"] = [trial.lr * group.lr_scale for trial in trials]
    return (PackedState if can_pack(program) else RuleState)(program, weights, settings)
