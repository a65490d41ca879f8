"""Errors whose message is all that a user needs."""

import difflib
from collections.abc import Iterable


class GdbenchError(Exception):
    """The message names the cause and the remedy."""

    exit_status = 1


class InputError(GdbenchError, ValueError):
    """Settings, data or user code that cannot be run."""

    exit_status = 2


class StoreError(GdbenchError):
    """The MLflow store cannot be used."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among the choices, with the nearest one first."""
    valid = list(choices)
    nearest = difflib.get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(valid[:60]) + (", ..." if len(valid) > 60 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint}\nChoose from: {listed}")
