"""Says which settings apply to which problems, and what a loop's own arguments are called."""

from gdbench.errors import InputError
from gdbench.optimizers.catalog import OwnOptimizer
from gdbench.plan import schema
from gdbench.plan.request import GROUPS, OPTIONS

# A user's problem brings its own data, model and loss.
_BUILT_IN_ONLY = ("dataset", "model", "reduction", "scale", "intercept", "l2")
# A loop does all the rest itself.
_FOR_LOOPS = {"problem", "lr", "iterations", "seed", "tol", "target_loss", "timing", *OPTIONS}


def applies(key: str, is_users: bool, loop: OwnOptimizer | None) -> bool:
    """Whether a setting can have an effect on the built-in models, a user's problem or a loop."""
    group, _, name = key.partition(".")
    if loop and (key in schema.SCHEMA or group in GROUPS):
        return key in _FOR_LOOPS or (group == "optimizer" and name in loop.defaults)
    return not (is_users and group in _BUILT_IN_ONLY)


def full_name(key: str, loop: OwnOptimizer | None) -> str:
    """`optimizer.NAME` for a loop's argument that was given as `problem.NAME` or as `NAME`."""
    name = key.removeprefix("problem.")
    is_argument = loop and name in loop.defaults and key not in (*_FOR_LOOPS, "experiment")
    return f"optimizer.{name}" if is_argument else key


def refusal(key: str, loop: OwnOptimizer | None) -> InputError:
    """The error for a setting that does not apply to the user's problem."""
    if not loop:
        return InputError(f"{key} does not apply to your own problem, which defines its loss.")
    own = ", ".join(f"optimizer.{name}" for name in loop.defaults) or "none yet"
    return InputError(
        f"{key} does not apply to a Loop, which does its own training. "
        f"Further arguments of its function become settings ({own})."
    )
