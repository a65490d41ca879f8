"""Where Hydra looks for options: the user's folders first, then the built-in ones."""

import functools
import logging
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from gdbench import words
from gdbench.errors import InputError
from gdbench.optimizers import catalog
from gdbench.plan import schema
from gdbench.plan.request import GROUPS

PRIMARY = "gdbench"
_PACKAGE = Path(__file__).parents[1]
# A wheel has conf/ and experiments/ inside the package, and a checkout beside it.
HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
log = logging.getLogger("gdbench")


def _experiments() -> dict[str, Path]:
    folders = HOME / "experiments", Path("experiments")
    return {path.stem: path for folder in folders for path in folder.glob("*.yaml")}


class RulesAndExperiments(ConfigSource):
    """Serves each update rule as `optimizer/NAME`, and experiments/ as `experiment/NAME`."""

    @staticmethod
    def scheme() -> str:
        return "gdbench"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return config_path in ("", "optimizer", "experiment")

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        return name in self.list(group, ObjectType.CONFIG)

    def load_config(self, config_path: str) -> ConfigResult:
        group, _, name = config_path.removesuffix(".yaml").partition("/")
        config: Any
        if group == "experiment":
            config, package = OmegaConf.load(_experiments()[name]), "_global_"
        else:
            config, package = OmegaConf.create({"name": name}), None
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not config_path:
            return [] if results_filter == ObjectType.CONFIG else ["experiment", "optimizer"]
        if results_filter == ObjectType.GROUP or not self.is_group(config_path):
            return []
        return sorted(_experiments()) if config_path == "experiment" else catalog.names()


class UsersOptions(FileConfigSource):
    """Serves the user's conf/, but for options that are another Hydra application's."""

    @staticmethod
    def scheme() -> str:
        return "gdbench-user"

    def is_config(self, config_path: str) -> bool:
        group, _, name = config_path.removesuffix(".yaml").rpartition("/")
        file = Path(self.path) / group / f"{name}.yaml"
        if not file.is_file():
            return False
        if group.startswith("hydra"):
            return True
        return not _is_foreign(file, group, file.read_bytes())


@functools.lru_cache(maxsize=256)
def _is_foreign(file: Path, group: str, text: bytes) -> bool:
    """Whether an option builds a class, or would replace a built-in one that it does not fit."""
    if b"_target_" in text:
        return True
    keys = _keys_of(group, file.stem)
    if keys is None:
        return False
    try:
        content = yaml.safe_load(text) or {}
    except yaml.YAMLError:  # Hydra will say what is wrong with it.
        return False
    if not isinstance(content, dict):
        unknown = ["a list"]
    elif b"@package _global_" in text:
        known = {"defaults", "hydra", *GROUPS, *(key.split(".")[0] for key in schema.SCHEMA)}
        unknown = sorted(map(str, content.keys() - known))
    elif (keys := _keys_of(group, str(content.get("name", file.stem)))) is None:
        is_path = group == "optimizer" and "." in str(content["name"])
        is_rule = group == "optimizer" and catalog.user_file(str(content["name"]))
        unknown = [] if is_path or is_rule else [f"name: {content['name']}"]
    else:
        unknown = sorted(map(str, content.keys() - keys - {"name", "defaults", "warmup"}))
    if unknown:
        log.warning("%s is not used, as gdbench does not know its %s.", file, words.some(unknown))
    return bool(unknown)


def _keys_of(group: str, name: str) -> set[str] | None:
    """The keys of a built-in option; None if there is none of that name."""
    if group == "optimizer" and name in catalog.built_in_names():
        is_replaced = catalog.user_file(name) is not None
        return None if is_replaced else set(catalog.built_in(name).defaults)
    file = HOME / "conf" / group / f"{name}.yaml"
    return set(yaml.safe_load(file.read_bytes())) if group in GROUPS and file.is_file() else None


def users_folders(config_dir: Path | None) -> list[Path]:
    """The user's folders of options, the one that wins first."""
    return [folder for folder in (config_dir, Path("conf")) if folder and folder.is_dir()]


def search_path(config_dir: Path | None) -> ConfigSearchPath:
    """Every place in which Hydra is to look for an option."""
    if config_dir and not config_dir.is_dir():
        raise InputError(f"There is no folder {config_dir}.")
    path = create_config_search_path(str(HOME / "conf"))
    for kind in (RulesAndExperiments, UsersOptions):
        SourcesRegistry.instance().register(kind)
    path.prepend("gdbench", "gdbench://", anchor=None)
    for folder in reversed(users_folders(config_dir)):
        path.prepend("user", f"gdbench-user://{folder.absolute()}")
    return path


def user_files(config_dir: Path | None) -> tuple[tuple[str, int], ...]:
    """The user's option files with their times, which change whenever the options do."""
    folders = [Path("conf"), Path("experiments"), *([config_dir] if config_dir else [])]
    patterns = ("*.yaml", "*/*.yaml", "hydra/*/*.yaml")
    files = [p for f in folders if f.is_dir() for pattern in patterns for p in f.glob(pattern)]
    files += Path("optimizers").glob("*.py")
    return tuple((str(path.absolute()), path.stat().st_mtime_ns) for path in files)
