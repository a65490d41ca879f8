"""torch's recurrent layers written out step by step, since vmap cannot stack their own kernels.

Values are (features, rows) here, so that each gate is one unbroken block of memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

State = tuple[torch.Tensor, ...]
# Gives the next state, from the input's and the state's terms of the gates and from the state.
Cell = Callable[[torch.Tensor, torch.Tensor, State], State]


def _lstm(given: torch.Tensor, recalled: torch.Tensor, state: State) -> State:
    entering, keeping, news, leaving = (given + recalled).chunk(4)
    memory = keeping.sigmoid() * state[1] + entering.sigmoid() * news.tanh()
    return leaving.sigmoid() * memory.tanh(), memory


def _gru(given: torch.Tensor, recalled: torch.Tensor, state: State) -> State:
    given, recalled = given.chunk(3), recalled.chunk(3)
    reset, keeping = ((given[gate] + recalled[gate]).sigmoid() for gate in (0, 1))
    news = (given[2] + reset * recalled[2]).tanh()
    return (news + keeping * (state[0] - news),)


def _one_way(
    cell: Cell, inputs: Sequence[torch.Tensor], state: State, weights: Sequence[torch.Tensor]
) -> list[State]:
    """The state after each input, for one layer and direction."""
    of_input, of_state, *biases = weights
    biases = [bias[:, None] for bias in biases] or [0, 0]
    states = []
    for given in inputs:
        state = cell(of_input @ given + biases[0], of_state @ state[0] + biases[1], state)
        states.append(state)
    return states


def _written_out(function: Callable[..., Any], cell: Cell) -> Callable[..., Any]:
    """What takes the place of one of torch's functions, with its arguments."""

    def layers(*arguments: Any) -> Any:
        inputs, start, weights, has_biases, depth, dropout, trains, both_ways, rows_first = (
            arguments
        )
        is_packed, ways = isinstance(weights, bool), 2 if both_ways else 1
        each = 4 if has_biases else 2
        # torch's own function refuses to be stacked, and the trials then run one by one.
        if is_packed or len(weights) != each * depth * ways or (dropout and trains and depth > 1):
            return function(*arguments)
        starts = [part.mT for part in ([start] if torch.is_tensor(start) else start)]
        sequence = (inputs.permute(1, 2, 0) if rows_first else inputs.mT).contiguous()
        ends: list[State] = []
        for _ in range(depth):
            outputs = []
            for direction in (1, -1)[:ways]:
                place, steps = len(ends), sequence.unbind()[::direction]
                own = weights[each * place : each * (place + 1)]
                states = _one_way(cell, steps, tuple(part[place] for part in starts), own)
                outputs.append(torch.stack([state[0] for state in states[::direction]]))
                ends.append(states[-1])
            sequence = torch.cat(outputs, 1) if both_ways else outputs[0]
        output = sequence.mT.contiguous()
        finals = (torch.stack(parts).mT.contiguous() for parts in zip(*ends, strict=True))
        return output.transpose(0, 1) if rows_first else output, *finals

    return layers


_CELLS: dict[Callable[..., Any], Cell] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: lambda given, recalled, _: ((given + recalled).tanh(),),
    torch.rnn_relu: lambda given, recalled, _: ((given + recalled).relu(),),
}
RECURRENT_LAYERS = {function: _written_out(function, cell) for function, cell in _CELLS.items()}
