"""The files of a sweep's run, in a store that has no server to hold them."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from gdbench.tracking.address import Address
from gdbench.tracking.quiet import import_mlflow

_FOLDER = "mlflow-artifacts"


def own_folder(address: Address, experiment_id: str) -> Path:
    """Beside an SQLite store, so that the two move together."""
    return (address.file.parent if address.file else Path.cwd()) / _FOLDER / experiment_id


def is_own(location: str, experiment_id: str) -> bool:
    return Path(location).parts[-2:] == (_FOLDER, experiment_id)


def run_folder(location: str, run_id: str) -> str:
    return f"{location.rstrip('/')}/{run_id}/artifacts"


def _repository(folder: str) -> Any:
    """None for a plain path, which needs no MLflow."""
    if len(urlparse(folder).scheme) < 2:
        return None
    import_mlflow()
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(folder)


def upload(files: Sequence[Path], folder: str) -> None:
    repository = _repository(folder)
    for file in files:
        if repository:
            repository.log_artifact(str(file))
        else:
            Path(folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(folder) / file.name)


def fetch(folder: str, name: str, scratch: Path) -> Path | None:
    if folder.startswith("mlflow-artifacts:"):
        return None
    if repository := _repository(folder):
        is_there = name in [file.path for file in repository.list_artifacts()]
        return Path(repository.download_artifacts(name, str(scratch))) if is_there else None
    return Path(folder) / name if (Path(folder) / name).is_file() else None
