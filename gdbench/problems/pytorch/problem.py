"""A torch.nn.Module with its loss and data."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbench import usercode, words
from gdbench.errors import InputError
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.problems.custom import Custom
from gdbench.problems.pytorch.model import TorchModel

_ROWS_AT_ONCE = 4096


class TorchProblem(Custom):
    def __init__(self, given: TorchModel, source: str, device: str) -> None:
        torch = usercode.import_torch()
        self._given, self.device, self.settings = (
            given,
            device,
            {"model": "torch", "device": device},
        )
        self._data: dict[str, tuple[Any, Any]] = {}
        self.starts_by_seed = not isinstance(given.module, torch.nn.Module)
        try:
            torch.empty(0, device=device)
        except Exception as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"device={device} cannot be used: {reason}") from None
        try:
            module = self._new_module("given", 0)
            self.default_dtype = str(trainable(module)[0].dtype).removeprefix("torch.")
            x, y = self.data(self.default_dtype)
            if len(x) != len(y):
                raise ValueError(f"x has {len(x)} rows and y has {len(y)}")
            with torch.no_grad():
                first = self.criterion(self.default_dtype)(module.to(device).eval()(x[:8]), y[:8])
                first = first.item()
        except Exception as error:
            raise InputError(f"The model fails at its start. {usercode.explain(error)}") from None
        if not (x.isfinite().all() and y.isfinite().all()):
            raise InputError("x or y holds NaN or infinity. Leave those rows out.")
        self.name = given.name or str(getattr(given.module, "__name__", type(module).__name__))
        self.rows, self.size = len(x), sum(p.numel() for p in trainable(module))
        kinds = {type(part) for part in module.modules()}
        self.is_random = any("Dropout" in kind.__name__ for kind in kinds)
        own = [kind for kind in kinds if not kind.__module__.startswith("torch.")]
        code = sorted(usercode.source_of(part) for part in (given.module, given.loss, *own))
        tensors = [x, y, *module.state_dict().values()]
        arrays = [t.cpu().contiguous().flatten().view(torch.uint8).numpy() for t in tensors]
        self.digest = fingerprint([source, code, repr(module), self.size, device, first], arrays)

    @property
    def torch_form(self) -> "TorchProblem":
        return self

    def describe(self) -> str:
        size = words.count(self.size, "weight")
        return f"a PyTorch module of {size} on {words.count(self.rows, 'row')}, on {self.device}."

    def _new_module(self, init: str | tuple[float, ...], seed: int) -> Any:
        torch = usercode.import_torch()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            module = (
                self._given.module() if self.starts_by_seed else copy.deepcopy(self._given.module)
            )
            if init == "random":
                for part in module.cpu().modules():
                    getattr(part, "reset_parameters", lambda: None)()
        return module

    def module(self, init: str | tuple[float, ...], seed: int, dtype: str) -> Any:
        torch = usercode.import_torch()
        module = self._new_module(init, seed).to(self.device, getattr(torch, dtype)).train()
        if init not in ("given", "random"):
            values = torch.as_tensor(np.zeros(self.size) if init == "zeros" else np.array(init))
            torch.nn.utils.vector_to_parameters(values.to(trainable(module)[0]), trainable(module))
        return module

    def start(self, init: str | tuple[float, ...], seed: int) -> Array:
        return flat_weights(self.module(init, seed, self.default_dtype))

    def data(self, dtype: str) -> tuple[Any, Any]:
        torch = usercode.import_torch()
        if dtype not in self._data:
            tensors = (torch.as_tensor(part).detach() for part in (self._given.x, self._given.y))
            kind = getattr(torch, dtype)
            x, y = (t.to(self.device, kind if t.is_floating_point() else None) for t in tensors)
            self._data[dtype] = x, y
        return self._data[dtype]

    def criterion(self, dtype: str) -> Any:
        torch, loss = usercode.import_torch(), self._given.loss
        if isinstance(loss, torch.nn.Module):
            return copy.deepcopy(loss).to(self.device, getattr(torch, dtype))
        return loss

    def full_loss(self, module: Any, dtype: str) -> float:
        """In evaluation mode, a part at a time. The loss is a mean unless it says otherwise."""
        torch, loss = usercode.import_torch(), self.criterion(dtype)
        summed = getattr(loss, "reduction", "mean") == "sum"
        parts = zip(*(tensor.split(_ROWS_AT_ONCE) for tensor in self.data(dtype)), strict=True)
        module.eval()
        with torch.no_grad():
            total = sum(
                loss(module(x), y) * (1 if summed else len(x) / self.rows) for x, y in parts
            )
        module.train()
        return float(total)

    def hessian_product(self) -> Callable[[Array], Array]:
        torch, dtype = usercode.import_torch(), self.default_dtype
        module, criterion = self.module("given", 0, dtype).eval(), self.criterion(dtype)
        weights = trainable(module)
        sample = np.random.default_rng(0).permutation(self.rows)[:_ROWS_AT_ONCE]
        x, y = (tensor[sample] for tensor in self.data(dtype))
        scale = self.rows / len(x) if getattr(criterion, "reduction", "mean") == "sum" else 1

        def derivative(value: Any, **options: bool) -> Any:
            parts = torch.autograd.grad(value, weights, materialize_grads=True, **options)
            return torch.cat([part.flatten() for part in parts])

        gradient = derivative(scale * criterion(module(x), y), create_graph=True)

        def product(vector: Array) -> Array:
            image = derivative(gradient @ torch.as_tensor(vector).to(gradient), retain_graph=True)
            return np.asarray(image.double().cpu())

        return product

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_data": {}}


def trainable(module: Any) -> list[Any]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def flat_weights(module: Any) -> Array:
    return np.concatenate([p.detach().double().cpu().numpy().ravel() for p in trainable(module)])
