"""Has Hydra compose the config, once for each combination of group options."""

import copy
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from gdbench.errors import InputError
from gdbench.plan import schema, source
from gdbench.plan.request import GROUPS, Settings


class Composition(NamedTuple):
    """What Hydra composed for one combination of group options.

    Attributes:
        settings: by dotted key, with `${}` unresolved.
        choices: the option that each group took.
        sweep: the overrides under `hydra.sweeper.params`.
    """

    settings: Settings
    choices: dict[str, Any]
    sweep: list[str]


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(flat: Settings) -> dict[str, Any]:
    """The inverse of `flatten`. A group's own value, its option, has no place in it."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in GROUPS:
            *parents, last = key.split(".")
            parent = functools.reduce(lambda node, name: node.setdefault(name, {}), parents, nested)
            parent[last] = value
    return nested


class _Repository(CachingConfigRepository):
    def load_config(self, config_path: str) -> ConfigResult | None:
        """Composing merges into the configs that it is given, so each composition gets copies."""
        found = super().load_config(config_path)
        if found is None or config_path.startswith("hydra/"):
            return found
        return dataclasses.replace(found, config=copy.deepcopy(found.config))


class Composer:
    """Composes gdbench's config with the user's options, and remembers what it composed."""

    def __init__(self, config_dir: Path | None) -> None:
        self._folders = source.users_folders(config_dir)
        self.loader = ConfigLoaderImpl(source.search_path(config_dir))
        self._repository = _Repository(self.loader.repository)
        self.compose = functools.cache(self._compose)
        self.is_group = functools.cache(self._is_group)
        self.options = functools.cache(self._options)

    def _is_group(self, key: str) -> bool:
        """Another application's conf/ may have a folder with a setting's name, such as device/."""
        return key not in schema.SCHEMA and self._repository.group_exists(key)

    def users_file(self, group: str, option: object) -> Path | None:
        """The user's file that holds this option, if one does."""
        if not isinstance(option, str):
            return None
        files = (folder / group / f"{option}.yaml" for folder in self._folders)
        return next((file for file in files if file.is_file()), None)

    def _options(self, group: str) -> list[str]:
        return sorted(self.loader.get_group_options(group))

    def with_hydra(self, overrides: list[str]) -> DictConfig:
        """The whole configuration, Hydra's own nodes included."""
        try:
            return self.loader.load_configuration(source.PRIMARY, overrides, RunMode.MULTIRUN)
        except HydraException as error:
            raise InputError(str(error.__cause__ or error).splitlines()[0]) from None

    def _compose(self, *choices: tuple[str, str]) -> Composition:
        """Leaves out Hydra's own nodes, which take most of a composition's time."""
        overrides = [
            Override(
                OverrideType.CHANGE if group in GROUPS else OverrideType.ADD,
                group,
                ValueType.ELEMENT,
                option,
                input_line=f"{group}={option}",
            )
            for group, option in choices
        ]
        try:
            found = create_defaults_list(self._repository, source.PRIMARY, overrides, True, True)
            own = [d for d in found.defaults if not (d.package or "").startswith("hydra")]
            config = self.loader._compose_config_from_defaults_list(own, self._repository)
        except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
            reason = str(error).split("Config search path:")[0].strip()
            raise InputError(f"The configuration cannot be composed. {reason}") from None
        nested: Any = OmegaConf.to_container(config)
        params = flatten(nested.get("hydra", {}).get("sweeper", {}).pop("params", None) or {})
        sweep = [f"{key}={'null' if value is None else value}" for key, value in params]
        return Composition(dict(flatten(nested)), dict(found.overrides.known_choices), sweep)


@functools.lru_cache(maxsize=4)
def _composer(config_dir: Path | None, *_: object) -> Composer:
    return Composer(config_dir)


def composer_for(config_dir: Path | None) -> Composer:
    """The same one, with all that it has composed, until the user's files change."""
    return _composer(config_dir, source.user_files(config_dir))


@functools.cache
def own_keys(group: str, name: str) -> Settings:
    """A built-in option's keys and defaults, which a user's option need not repeat."""
    nested: Any = OmegaConf.to_container(
        OmegaConf.load(source.HOME / "conf" / group / f"{name}.yaml")
    )
    return dict(flatten(nested, f"{group}."))


@functools.cache
def built_in_options(group: str) -> list[str]:
    """The options of a group that come with gdbench as files."""
    return sorted(path.stem for path in (source.HOME / "conf" / group).glob("*.yaml"))
