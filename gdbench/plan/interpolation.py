"""Resolves `${}` after the axes are set, once for each value of the axes that it mentions."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gdbench.errors import InputError
from gdbench.plan.compose import nest
from gdbench.plan.request import Settings

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.]+)\s*[,}]")
_WORKING_FOLDER = re.compile(r"\$\{\s*hydra[:.]\s*runtime\.cwd\s*\}")
_PLAIN = (str, int, float, bool, list, tuple, type(None))


def is_template(value: Any) -> bool:
    """Whether a value, or an item of a list, has a `${}` in it."""
    if isinstance(value, list):
        return any(map(is_template, value))
    return type(value) is str and "${" in value


def mentioned(key: str, values: Iterable[Any]) -> set[str]:
    """The keys that templates under `key` refer to."""
    templates = " ".join(str(value) for value in values if is_template(value))
    parents = key.split(".")
    return {
        ".".join([*(parents[: -len(dots)] if dots else []), name])
        for dots, name in _REFERENCE.findall(templates)
    }


class Resolver:
    """Resolves the templates among `keys`, which also has every key that they mention."""

    def __init__(self, keys: set[str]) -> None:
        self._keys = sorted(keys)
        self._known: dict[str, Settings] = {}

    def __call__(self, settings: Settings) -> Settings:
        """The values of the settings that are templates."""
        needed = {k: settings[k] for k in self._keys if isinstance(settings.get(k, ...), _PLAIN)}
        identity = repr(needed)
        if identity not in self._known:
            self._known[identity] = resolve(needed)
        return self._known[identity]


def resolve(settings: Settings) -> Settings:
    """The values of the settings that are templates."""
    if not OmegaConf.has_resolver("now"):
        setup_globals()
    plain = {k: _with_folder(v) for k, v in settings.items() if isinstance(v, _PLAIN)}
    resolved = {}
    for key in (key for key, value in settings.items() if is_template(value)):
        try:
            value = OmegaConf.select(OmegaConf.create(nest(plain)), key, throw_on_missing=True)
            resolved[key] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
        except OmegaConfBaseException as error:
            raise InputError(f"{key} cannot be resolved: {str(error).splitlines()[0]}") from None
    return resolved


def _with_folder(value: Any) -> Any:
    """Fills in `${hydra:runtime.cwd}`, which Hydra knows only inside a running application."""
    if type(value) is not str or HydraConfig.initialized():
        return value
    return _WORKING_FOLDER.sub(lambda _: str(Path.cwd()).replace("${", r"\${"), value)
