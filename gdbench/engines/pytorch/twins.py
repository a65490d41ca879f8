"""Finds the rule that does what a setup's optimizer does, so that its trials can be stacked."""

import sys
from typing import Any, NamedTuple

from gdbench.optimizers import catalog
from gdbench.optimizers.rule import Rule
from gdbench.trials import Setup

# Keywords of torch.optim that choose an implementation, and not the arithmetic.
_IMPLEMENTATION = {"foreach", "fused", "capturable"}


class Twin(NamedTuple):
    """A rule with its hyperparameters."""

    rule: Rule
    hyperparameters: dict[str, Any]


def twin_of(setup: Setup) -> Twin | None:
    """The setup's own rule, or the built-in one that equals its class; None if there is none."""
    optimizer, own = setup.optimizer, dict(setup.hyperparameters)
    if isinstance(optimizer, Rule):
        return Twin(optimizer, own)
    optim, kind = sys.modules["torch.optim"], getattr(optimizer, "cls", None)
    if kind is optim.SGD:
        name = "nesterov" if own.pop("nesterov") else "momentum"
    elif kind in (optim.Adam, optim.AdamW) and len(own["betas"]) == 2:
        name = kind.__name__.lower()
        own["beta1"], own["beta2"] = own.pop("betas")
    else:
        return None
    rule = catalog.built_in(name)
    if any(own[key] for key in own.keys() - rule.defaults.keys() - _IMPLEMENTATION):
        return None
    return Twin(rule, {key: own[key] for key in rule.defaults})


def missing_setting(rule: Rule, group_settings: list[dict[str, Any]]) -> str | None:
    """A setting of some parameter group that the rule does not have."""
    given = (item for settings in group_settings for item in settings.items())
    unknown = (
        k for k, value in given if k not in rule.defaults and (k, value) != ("weight_decay", 0)
    )
    return next(unknown, None)
