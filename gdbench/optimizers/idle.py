"""What a rule does to a weight that has no gradient."""

from collections.abc import Mapping

import numpy as np

from gdbench.optimizers.program import FIXED, PER_WEIGHT, Program

# Stands for a value that is exactly 0.
_ZERO = -1


def survives_idle_weights(program: Program, hyperparameters: Mapping[str, float]) -> bool:
    """Whether a first gradient of 0 leaves a weight finite. With an `eps` of 0 it may give 0/0."""
    inputs = {"w": np.zeros(1), "g": np.zeros(1), "lr": 1.0, "t": 1, **hyperparameters}
    with np.errstate(all="ignore"):
        return all(np.isfinite(value).all() for value in program.step(inputs, np).values())


def ignores_idle_weights(program: Program, hyperparameters: Mapping[str, float]) -> bool:
    """Whether a gradient of 0 is sure to leave a weight and its state as they are.

    Then a sparse batch need update only the weights that it touches.
    """
    nodes = program.nodes
    fixed = [index for index, node in enumerate(nodes) if node.varies == FIXED]
    values = program.evaluate(fixed, hyperparameters, np)
    # For each node: the node that it then equals, or _ZERO.
    equals: list[int] = []
    for index, (op, args, varies, name) in enumerate(nodes):
        known = [equals[arg] for arg in args]
        is_zero = (op, name) == ("input", "g") or (varies == FIXED and not values[index])
        if (
            is_zero
            or (op == "multiply" and _ZERO in known)
            or (op == "divide" and known[0] == _ZERO)
        ):
            equals.append(_ZERO)
        elif op in ("add", "subtract") and known[1] == _ZERO:
            equals.append(known[0])
        else:
            equals.append(index)
    inputs = {node.value: index for index, node in enumerate(nodes) if node.op == "input"}
    return survives_idle_weights(program, hyperparameters) and all(
        equals[index] == inputs.get(name)
        for name, index in program.outputs
        if nodes[index].varies == PER_WEIGHT
    )
