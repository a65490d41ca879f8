"""Updates one trial's weights, with a torch.optim class or with one of gdbench's rules."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from gdbench.optimizers.catalog import Optimizer, TorchClass
from gdbench.optimizers.rule import Rule
from gdbench.problems.pytorch.recipe import Group
from gdbench.problems.pytorch.rule_state import RuleState
from gdbench.problems.pytorch.training import Training

# torch's one-pass forms of these give the same numbers, to rounding, in 32 and 64 bits.
_FUSED = (torch.optim.Adam, torch.optim.AdamW)


class RuleOptimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """A rule that torch.optim does not have. Each parameter group is one vector to it.

    As with schedule-free optimizers, `eval` puts the learnt weights in the module, and `train`
    the point where the gradient is taken.
    """

    def __init__(self, params: Any, lr: float, rule: Rule, **hyperparameters: float) -> None:
        super().__init__(params, {"lr": lr, **hyperparameters})
        self._states = []
        for group in self.param_groups:
            flat = torch.cat([parameter.detach().reshape(-1) for parameter in group["params"]])
            settings = {"lr": [1.0], **{name: [group[name]] for name in hyperparameters}}
            self._states.append(RuleState(rule.program, flat[None], settings))

    def _install(self, choose: Callable[[RuleState], torch.Tensor]) -> None:
        for group, state in zip(self.param_groups, self._states, strict=True):
            parts = choose(state)[0].split([parameter.numel() for parameter in group["params"]])
            for parameter, part in zip(group["params"], parts, strict=True):
                parameter.data.copy_(part.view(parameter.shape))

    def step(self) -> None:
        """One update. A parameter that got no gradient has a gradient of 0."""
        for group, state in zip(self.param_groups, self._states, strict=True):
            parts = (torch.zeros_like(p) if p.grad is None else p.grad for p in group["params"])
            state.gradient[0] = torch.cat([part.to_dense().reshape(-1) for part in parts])
            state.update(group["lr"])
        self.train()

    def train(self) -> None:
        """Install the point where the gradient is taken."""
        self._install(lambda state: state.point)

    def eval(self) -> None:
        """Install the weights that were learnt."""
        self._install(lambda state: state.weights)


class Updater:
    """The optimizer of one trial.

    Attributes:
        optimizers: one, or two where a class takes only matrices and AdamW has the rest.
        looks_ahead: whether the gradient is taken elsewhere than at the weights that count.
        extra_gradients: how many the optimizer has asked for through its closure.
    """

    def __init__(
        self,
        training: Training,
        optimizer: Optimizer,
        hyperparameters: Mapping[str, Any],
        lr: float,
        may_fuse: bool = False,
    ) -> None:
        self._parameters, self._factor, self.extra_gradients = training.parameters, 1.0, 0
        self.optimizers = _made(training, optimizer, dict(hyperparameters), lr, may_fuse)
        self._groups = [group for made in self.optimizers for group in made.param_groups]
        self._rates = [group["lr"] for group in self._groups]
        main = self.optimizers[0]
        closure = inspect.signature(main.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty
        self._may_need_closure = closure is not None and isinstance(optimizer, TorchClass)
        has_modes = hasattr(main, "train") and hasattr(main, "eval")
        is_rule = isinstance(optimizer, Rule)
        self.looks_ahead = has_modes and (not is_rule or getattr(optimizer, "looks_ahead", False))
        if has_modes:
            main.train()

    def step(
        self, factor: float, loss: torch.Tensor, take_gradient: Callable[[], torch.Tensor]
    ) -> None:
        """Update at `factor` times the rate, from the gradient of `loss` that the weights hold.

        `take_gradient` takes it again on the same batch, for an optimizer that searches.
        """
        if factor != self._factor:
            self._factor = factor
            for group, rate in zip(self._groups, self._rates, strict=True):
                group["lr"] = rate * factor
        main, *others = self.optimizers
        for other in others:
            other.step()
        if not self._needs_closure:
            try:
                main.step()
            except Exception:
                # Some classes insist on a closure that their signature calls optional.
                if not self._may_need_closure:
                    raise
                self._needs_closure = True
            self._may_need_closure = False
        if self._needs_closure:
            main.step(self._closure(loss, take_gradient))

    def _closure(
        self, loss: torch.Tensor, take_gradient: Callable[[], torch.Tensor]
    ) -> Callable[[], torch.Tensor]:
        """A first call at the present weights gets the gradient that was already taken."""
        unused = [
            (p, p.detach().clone(), p.grad if p.grad is None else p.grad.clone())
            for p in self._parameters
        ]

        def closure() -> torch.Tensor:
            taken = unused[:]
            unused.clear()
            if taken and all(torch.equal(parameter, then) for parameter, then, _ in taken):
                for parameter, _, gradient in taken:
                    parameter.grad = gradient
                return loss
            self.extra_gradients += 1
            with torch.enable_grad():
                return take_gradient()

        return closure

    @contextlib.contextmanager
    def learnt_weights(self) -> Iterator[None]:
        """A context in which the module holds the weights that count."""
        if not self.looks_ahead:
            yield
            return
        points = [parameter.detach().clone() for parameter in self._parameters]
        self.optimizers[0].eval()
        try:
            yield
        finally:
            self.optimizers[0].train()
            # The way there and back may round, and measuring must not change the run.
            for parameter, point in zip(self._parameters, points, strict=True):
                parameter.data.copy_(point)


def _made(
    training: Training, optimizer: Optimizer, own: dict[str, Any], lr: float, may_fuse: bool
) -> list[Any]:
    if isinstance(optimizer, TorchClass):
        kind = optimizer.cls
    elif isinstance(optimizer, Rule) and optimizer.torch:
        name, own = optimizer.torch(**own)
        kind = getattr(torch.optim, name)
    else:
        kind, own = RuleOptimizer, own | {"rule": optimizer}
    is_wide = training.dtype in ("float32", "float64")
    is_unchosen = not any(own.get(key) for key in ("foreach", "differentiable", "capturable"))
    if may_fuse and kind in _FUSED and is_wide and is_unchosen and own.get("fused") is None:
        own = own | {"fused": True}
    groups = training.groups
    try:
        return [kind(_listed(groups, lr), lr=lr, **own)]
    except ValueError:
        # Muon and its relatives take matrices only. Their authors leave the rest to AdamW.
        matrices, rest = (_those(groups, is_matrix) for is_matrix in (True, False))
        if not (matrices and rest):
            raise
    return [kind(_listed(matrices, lr), lr=lr, **own), torch.optim.AdamW(_listed(rest, lr), lr=lr)]


def _those(groups: list[Group], is_matrix: bool) -> list[Group]:
    chosen = (
        group._replace(parameters=[p for p in group.parameters if (p.ndim == 2) == is_matrix])
        for group in groups
    )
    return [group for group in chosen if group.parameters]


def _listed(groups: list[Group], lr: float) -> list[Any]:
    if len(groups) == 1 and groups[0].lr_scale == 1 and not groups[0].settings:
        return groups[0].parameters
    return [{"params": g.parameters, "lr": lr * g.lr_scale, **g.settings} for g in groups]
