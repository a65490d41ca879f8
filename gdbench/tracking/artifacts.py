"""The files of a sweep's run, in a store that has no server to hold them.

A location is a folder as MLflow names it: a path, a `file:` address, or one such as `s3://`.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from gdbench.tracking.address import Address
from gdbench.tracking.quiet import import_mlflow

_FOLDER = "mlflow-artifacts"
# A database server holds 200 characters of a run's location, 43 of which follow its experiment's.
LONGEST_LOCATION = 157
# Large, and never edited, so that a sweep's folder and its run can share one copy on disk.
_SHARED_SUFFIX = ".html"


def location_of(folder: Path) -> str:
    """A folder's location. MLflow would misread these characters in a plain path."""
    return folder.as_uri() if re.search("[%?#]", str(folder)) else str(folder)


def local_folder(location: str) -> Path | None:
    """The folder at a location, unless it is on another machine."""
    parts = urlparse(location)
    if parts.scheme == "file":
        return Path(url2pathname(parts.path))
    return Path(location) if len(parts.scheme) < 2 else None


def own_folder(address: Address, name: str) -> Path:
    """Where gdbench keeps an experiment's files. An SQLite store and its files move together."""
    if address.file:
        return address.file.parent / _FOLDER / name
    if len(location_of(address.home / _FOLDER / name)) <= LONGEST_LOCATION:
        return address.home / _FOLDER / name
    import platformdirs

    return platformdirs.user_data_path("gdbench") / _FOLDER / name


def is_own(location: str, name: str) -> bool:
    """Whether `own_folder` chose this location, here or elsewhere."""
    folder = local_folder(location)
    return folder is not None and folder.parts[-2:] == (_FOLDER, name)


def run_location(location: str, run_id: str) -> str:
    """Where MLflow keeps the files of a run, given its experiment's location."""
    return f"{location.rstrip('/')}/{run_id}/artifacts"


def _repository(location: str) -> Any:
    import_mlflow()
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location)


def upload(files: Sequence[Path], location: str) -> None:
    """Put files at a new run's location."""
    if not (folder := local_folder(location)):
        for file in files:
            _repository(location).log_artifact(str(file))
        return
    folder.mkdir(parents=True)
    try:
        for file in files:
            _copy(file, folder / file.name)
    except OSError:
        shutil.rmtree(folder.parent, ignore_errors=True)  # A full disk gets its room back.
        raise


def _copy(file: Path, copy: Path) -> None:
    if file.suffix == _SHARED_SUFFIX:
        try:
            copy.hardlink_to(file)
        except OSError:  # Another disk, or one without links.
            shutil.copyfile(file, copy)
    else:
        shutil.copyfile(file, copy)


def fetch(location: str, name: str, scratch: Path) -> Path | None:
    """A file at a run's location, downloaded into `scratch` if need be. None if it is not there."""
    if folder := local_folder(location):
        return folder / name if (folder / name).is_file() else None
    if location.startswith("mlflow-artifacts:"):
        return None
    repository = _repository(location)
    is_there = name in [file.path for file in repository.list_artifacts()]
    return Path(repository.download_artifacts(name, str(scratch))) if is_there else None
