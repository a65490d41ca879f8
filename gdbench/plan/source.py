"""Where Hydra looks for options: the user's folders first, then the built-in ones."""

from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from gdbench.errors import InputError
from gdbench.optimizers import catalog

PRIMARY = "gdbench"
_PACKAGE = Path(__file__).parents[1]
# A wheel has conf/ and experiments/ inside the package, and a checkout beside it.
HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent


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
    """conf/ may be another Hydra application's, so options that build a class are skipped."""

    @staticmethod
    def scheme() -> str:
        return "gdbench-user"

    def is_config(self, config_path: str) -> bool:
        file = Path(self.path) / f"{config_path.removesuffix('.yaml')}.yaml"
        return file.is_file() and b"_target_" not in file.read_bytes()


def search_path(config_dir: Path | None) -> ConfigSearchPath:
    if config_dir and not config_dir.is_dir():
        raise InputError(f"There is no folder {config_dir}.")
    path = create_config_search_path(str(HOME / "conf"))
    for kind in (RulesAndExperiments, UsersOptions):
        SourcesRegistry.instance().register(kind)
    path.prepend("gdbench", "gdbench://", anchor=None)
    for folder in (Path("conf"), config_dir):
        if folder and folder.is_dir():
            path.prepend("user", f"gdbench-user://{folder.absolute()}")
    return path


def user_files(config_dir: Path | None) -> tuple[tuple[str, int], ...]:
    """Changes whenever the user's options do."""
    folders = [Path("conf"), Path("experiments"), *([config_dir] if config_dir else [])]
    patterns = ("*.yaml", "*/*.yaml")
    files = [p for f in folders if f.is_dir() for pattern in patterns for p in f.glob(pattern)]
    files += Path("optimizers").glob("*.py")
    return tuple((str(path.absolute()), path.stat().st_mtime_ns) for path in files)
