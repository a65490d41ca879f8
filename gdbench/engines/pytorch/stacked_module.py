"""One module that computes with many trials' weights at once, through torch.func.vmap."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gdbench.engines.pytorch.stacked_functions import StackedFunctions
from gdbench.problems.pytorch.habits import Habits
from gdbench.problems.pytorch.training import Training


@contextlib.contextmanager
def stackable_kernels() -> Iterator[None]:
    """Have torch use kernels that it can stack. Whether the rest are too slow is measured."""
    with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield


class StackedModule:
    """Lends the module each lane's `parameters`, and its own copy of the buffers that change.

    Attributes:
        buffers: each with the lanes along its first axis.
    """

    def __init__(
        self,
        training: Training,
        parameters: Sequence[torch.Tensor],
        habits: Habits,
        lanes: int,
    ) -> None:
        buffers = [training.module.get_buffer(name) for name in habits.changing_buffers]
        self._own = [*parameters, *buffers]
        self.buffers = [buffer.expand(lanes, *buffer.shape).clone() for buffer in buffers]
        numbers = {id(tensor): number for number, tensor in enumerate(self._own)}
        # A tied weight has several places.
        self._places = [
            (table, name, numbers[id(tensor)])
            for part in training.module.modules()
            for table in (part._parameters, part._buffers)
            for name, tensor in table.items()
            if id(tensor) in numbers
        ]

    def map(
        self,
        function: Callable[[], torch.Tensor],
        weights: Sequence[torch.Tensor],
        at_once: int | None = None,
    ) -> torch.Tensor:
        """What `function` gives for each lane. The lanes draw the same random numbers."""

        def one_lane(*tensors: torch.Tensor) -> torch.Tensor:
            for table, name, number in self._places:
                table[name] = tensors[number]
            with StackedFunctions():
                result = function()
            for table, name, number in self._places:
                if table[name] is not tensors[number]:  # The module has assigned a new buffer.
                    tensors[number].copy_(table[name].detach())
            return result

        try:
            mapped = torch.func.vmap(one_lane, randomness="same", chunk_size=at_once)
            return mapped(*weights, *self.buffers)
        finally:
            for table, name, number in self._places:
                table[name] = self._own[number]

    def load(self, weights: Sequence[torch.Tensor], lane: int) -> None:
        """Copy one lane into the module itself, for code that knows nothing of lanes."""
        with torch.no_grad():
            torch._foreach_copy_(self._own, [tensor[lane] for tensor in (*weights, *self.buffers)])

    def keep(self, lanes: list[int]) -> None:
        """Go on with these lanes only."""
        self.buffers = [buffer[lanes] for buffer in self.buffers]
