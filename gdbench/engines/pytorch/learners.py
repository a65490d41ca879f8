"""One trial on a PyTorch module."""

import inspect
from typing import Any

import numpy as np

from gdbench import usercode
from gdbench.engines.python.learners import Learner, RuleState
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import TorchClass
from gdbench.problems.pytorch.problem import TorchProblem, flat_weights, trainable
from gdbench.trials import Setup


class TorchLearner(Learner):
    """Updates with torch.optim's classes."""

    def __init__(self, problem: TorchProblem, setup: Setup, lr: float) -> None:
        self._torch = torch = usercode.import_torch()
        self._problem, self._setup = problem, setup
        self._module = problem.module(setup.init, setup.seed, setup.dtype)
        self._parameters, self._criterion = trainable(self._module), problem.criterion(setup.dtype)
        self._x, self._y = self._batch = problem.data(setup.dtype)
        self._prepare(lr)
        device = self._x.device
        others = [] if device.type == "cpu" else [device]
        self._own_randomness = torch.random.fork_rng(others, device_type=device.type)
        self._own_randomness.__enter__()
        (torch if others else torch.default_generator).manual_seed(setup.seed)

    def _prepare(self, lr: float) -> None:
        optimizer, own = self._setup.optimizer, self._setup.hyperparameters
        optim = self._torch.optim
        if isinstance(optimizer, TorchClass):
            kind = optimizer.cls
        else:
            assert optimizer.torch
            name, own = optimizer.torch(**own)
            kind = getattr(optim, name)
        # Muon takes matrices only; its authors leave the other weights to AdamW.
        rest = [p for p in self._parameters if p.ndim != 2 and kind.__name__ == "Muon"]
        main = [p for p in self._parameters if not any(p is other for other in rest)]
        self._optimizers = [kind(main, lr=lr, **own), *([optim.AdamW(rest, lr=lr)] if rest else [])]
        closure = inspect.signature(kind.step).parameters.get("closure")
        self._needs_closure = closure is not None and closure.default is closure.empty

    def _backward(self) -> Any:
        for parameter in self._parameters:
            parameter.grad = None
        loss = self._criterion(self._module(self._batch[0]), self._batch[1])
        loss.backward()
        if self._setup.clip:
            self._torch.nn.utils.clip_grad_norm_(self._parameters, self._setup.clip)
        return loss

    def take_gradient(self, rows: Array | None) -> float:
        if rows is not None:
            chosen = self._torch.from_numpy(rows).to(self._x.device)
            self._batch = self._x.index_select(0, chosen), self._y.index_select(0, chosen)
        loss: float = self._backward().item()
        return loss

    def update(self, lr: float, step: int) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            if self._needs_closure:
                optimizer.step(self._backward)
            else:
                optimizer.step()

    def loss(self) -> float:
        return self._problem.full_loss(self._module, self._setup.dtype)

    def weights(self) -> Array:
        return flat_weights(self._module)

    def close(self) -> None:
        self._own_randomness.__exit__(None, None, None)


class TorchRuleLearner(TorchLearner):
    """Updates with a rule that torch.optim does not have."""

    def _prepare(self, lr: float) -> None:
        flat = self._torch.cat([parameter.detach().flatten() for parameter in self._parameters])
        self._rule = RuleState(self._setup, flat, self._torch)

    def _install(self, flat: Any) -> None:
        self._torch.nn.utils.vector_to_parameters(flat, self._parameters)

    def update(self, lr: float, step: int) -> None:
        parts = (self._torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters)
        self._rule.update(self._torch.cat([part.flatten() for part in parts]), lr, step)
        self._install(self._rule.point)

    def loss(self) -> float:
        self._install(self._rule.weights)
        loss = super().loss()
        self._install(self._rule.point)
        return loss

    def weights(self) -> Array:
        return np.array(self._rule.weights.double().cpu().numpy())
