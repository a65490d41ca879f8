"""Update rules, built-in or the user's: a NumPy function that returns the new weights."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, overload

from gdbench import usercode
from gdbench.errors import InputError
from gdbench.hashing import fingerprint
from gdbench.optimizers.program import GRADIENT_AT, Program

# A rule's arguments: NumPy arrays or numbers, as far as the rule can tell.
Value = Any
# Hyperparameters that must lie in [0, 1), and in [0, inf).
Decay = Annotated[Any, "decay"]
Amount = Annotated[Any, "amount"]

_ARGUMENTS = ("w", "g", "lr", "t", "state")


@dataclass(frozen=True, eq=False)
class Rule:
    """An update rule. `limit` and `torch` are called with the hyperparameters by name.

    Attributes:
        limit: the c for which the rule is stable on a quadratic exactly when lr * curvature < c.
        torch: the name and keywords of the same optimizer in torch.optim.
        rates: the ends of `lr=auto`, for a rule whose rate does not depend on the problem.
        source: where a user's rule came from.
    """

    function: Callable[..., Any]
    limit: Callable[..., float] | None = None
    torch: Callable[..., tuple[str, dict[str, Any]]] | None = None
    rates: tuple[float, float] | None = None
    source: usercode.Source | None = None

    @property
    def name(self) -> str:
        """What results call it."""
        return str(getattr(getattr(self.function, "func", self.function), "__name__", "rule"))

    @property
    def is_users(self) -> bool:
        """Whether it is not one of gdbench's own."""
        return not str(getattr(self.function, "__module__", "")).startswith("gdbench.")

    @functools.cached_property
    def hyperparameters(self) -> dict[str, inspect.Parameter]:
        """The function's arguments after the five that every rule takes."""
        parameters = list(inspect.signature(self.function).parameters.values())
        own = parameters[len(_ARGUMENTS) :]
        well_formed = all(
            isinstance(p.default, int | float) and p.name not in _ARGUMENTS for p in own
        )
        if len(parameters) < len(_ARGUMENTS) or not well_formed:
            raise InputError(
                f"The rule {self.name} must take ({', '.join(_ARGUMENTS)}), and then any "
                "hyperparameters, each with a number as its default."
            )
        return {parameter.name: parameter for parameter in own}

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Each hyperparameter's default."""
        return {name: parameter.default for name, parameter in self.hyperparameters.items()}

    def surroundings(self) -> contextlib.AbstractContextManager[None]:
        """Nothing needs entering for a run: the function is called only once, to be traced."""
        return contextlib.nullcontext()

    @functools.cached_property
    def program(self) -> Program:
        """The arithmetic that the function does."""
        from gdbench.optimizers.tracer import trace

        names = list(self.hyperparameters)
        try:
            with self.source.surroundings() if self.source else contextlib.nullcontext():
                return trace(self.function, names)
        except usercode.FAILURES as error:
            raise InputError(f"The rule {self.name} fails. {usercode.explain(error)}") from None

    @functools.cached_property
    def _code(self) -> str:
        """The program holds what the rule's helpers and constants came to."""
        claims = usercode.fingerprint(self.limit, self.torch) if self.is_users else ""
        return fingerprint((self.name, claims, self.program.nodes, self.program.outputs))

    def identity(self, hyperparameters: Mapping[str, Any]) -> str:
        """A hash of what the rule computes with these settings."""
        return fingerprint((self._code, hyperparameters))

    @property
    def looks_ahead(self) -> bool:
        """Whether the gradient is taken somewhere else than at the weights."""
        return GRADIENT_AT in dict(self.program.outputs)

    @property
    def is_plain_descent(self) -> bool:
        """Whether it has a limit and keeps no state."""
        return self.limit is not None and len(self.program.outputs) == 1


@overload
def rule(function: Callable[..., Any]) -> Rule: ...
@overload
def rule(**options: Any) -> Callable[[Callable[..., Any]], Rule]: ...
def rule(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Make an optimizer of a function `(w, g, lr, t, state, ...)` that returns the new weights.

    It is written in NumPy. `t` counts updates from 1, and each attribute of `state` starts at 0.
    The options are `limit`, `torch` and `rates`, as `Rule` describes them.
    """
    if function is None:
        return functools.partial(rule, **options)
    return Rule(function, **options)
