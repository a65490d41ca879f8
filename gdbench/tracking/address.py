"""Where a store is, and how to speak of it without its password."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from gdbench.errors import InputError, StoreError

DEFAULT_URI, DEFAULT_EXPERIMENT, DEFAULT_WORKSPACE = "sqlite:///mlflow.db", "gdbench", "default"
_URI_VARIABLE, _EXPERIMENT_VARIABLE = "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"
_LONGEST_NAME, _LONGEST_REASON = 250, 800
_SECRETS = re.compile(
    r"(?i:password|pwd|token|secret)=([^&;\s]*)"
    # Between the user and the host; a login with no user is a token; an address may be malformed.
    r"|://[^/:@]*:(.*)(?=@)|://([^/:@]+)(?=@)(?<=\w{20})|:(?!//)(.*)(?=@)"
)


def redact(uri: str) -> str:
    """An address with `***` in place of its password."""
    return _SECRETS.sub(lambda m: m[0][: m.start(m.lastindex or 0) - m.start()] + "***", uri)


@dataclass(frozen=True)
class Address:
    """One experiment in one store.

    Attributes:
        uri: the store as MLflow must be told it, password included.
        file: an SQLite store's file.
        home: the folder that was current when the store was named.
        setting: the setting or variable that named the store.
    """

    uri: str = field(repr=False)
    experiment: str
    workspace: str = DEFAULT_WORKSPACE
    file: Path | None = None
    home: Path = field(default_factory=Path.cwd)
    setting: str = "tracking.uri"

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Address":
        """The store and experiment that the settings name, or else MLflow's variables."""
        uri, setting = options["tracking.uri"] or DEFAULT_URI, "tracking.uri"
        if not options["tracking.uri"] and os.environ.get(_URI_VARIABLE):
            uri, setting = os.environ[_URI_VARIABLE], _URI_VARIABLE
        if _is_file_store(uri, setting):
            uri = Path(uri).expanduser().absolute().as_uri()
        file = _sqlite_file(uri)
        address = cls(
            sqlite_uri(file) if file else uri,
            options["tracking.experiment"]
            or os.environ.get(_EXPERIMENT_VARIABLE)
            or DEFAULT_EXPERIMENT,
            os.environ.get("MLFLOW_WORKSPACE", "").strip() or DEFAULT_WORKSPACE,
            file,
            setting=setting,
        )
        address._check()
        return address

    def _check(self) -> None:
        is_malformed = not re.match(r"[\w+-]+://|databricks$|file:", self.uri)
        if is_malformed or (self.dialect == "sqlite" and not self.file):
            raise InputError(
                f"{self.setting}={self.shown} is not the address of a store. Write "
                f"{DEFAULT_URI}, postgresql://USER@HOST/DATABASE or http://HOST:PORT."
            )
        login = self.uri.partition("://")[2].rpartition("@")[0]
        if self.is_remote and re.search("[@/#?]", login):
            raise InputError(
                f"The password in {self.shown} has one of @ / # ? in it. "
                "Write them as %40, %2F, %23 and %3F."
            )
        if len(self.experiment) > _LONGEST_NAME:
            raise InputError(f"An experiment's name must have at most {_LONGEST_NAME} characters.")
        if self.dialect == "databricks" and not self.experiment.startswith("/"):
            raise InputError(
                "On Databricks an experiment is a path in the workspace, which "
                f"{self.experiment!r} is not. Add tracking.experiment=/Users/YOU/gdbench, "
                f"or set {_EXPERIMENT_VARIABLE}."
            )

    @property
    def shown(self) -> str:
        """The address for messages and files."""
        return f"sqlite:///{self.file}" if self.file else redact(self.uri)

    @property
    def without_login(self) -> str:
        """The address for a link."""
        return re.sub(r"(?<=://).*@", "", self.shown)

    @property
    def dialect(self) -> str:
        """The kind of store, such as `sqlite` or `https`."""
        return _dialect(self.uri)

    @property
    def is_database(self) -> bool:
        """Whether the store is a database with no MLflow server in front of it."""
        return self.dialect in ("sqlite", "postgresql", "mysql", "mssql")

    @property
    def is_remote(self) -> bool:
        """Whether the store is anything but files on this machine."""
        return self.dialect not in ("sqlite", "file")

    def failure(self, error: BaseException) -> StoreError:
        """A library's exception in a line, with every spelling of the password taken out."""
        text = str(getattr(error, "orig", None) or error) or type(error).__name__
        for found in _SECRETS.finditer(self.uri):
            secret = found[found.lastindex or 0]
            for spelling in {secret, unquote(secret), quote(secret, safe="")} - {""}:
                text = re.sub(re.escape(spelling), "***", text, flags=re.IGNORECASE)
        if isinstance(error, StoreError):
            return StoreError(text)
        reason = " ".join(text.split())[:_LONGEST_REASON]
        source = f", from {_URI_VARIABLE}," if self.setting == _URI_VARIABLE else ""
        return StoreError(f"The MLflow store {self.shown}{source} cannot be used: {reason}")


def _dialect(uri: str) -> str:
    return re.split(r"[+:]", uri)[0].lower()


def _is_file_store(uri: str, setting: str) -> bool:
    """MLflow takes a plain path for a folder of runs. In a setting it is likelier a slip."""
    if uri == "databricks":
        return False
    is_folder_name = ":" not in uri and not Path(uri).suffix
    return os.path.isdir(uri) or (setting == _URI_VARIABLE and is_folder_name)  # noqa: PTH112


def _sqlite_file(uri: str) -> Path | None:
    """A path that exists as it is written is taken so. Any other is read as part of a URL."""
    written = uri.partition(":///")[2]
    plain = unquote(written.partition("?")[0])
    if _dialect(uri) != "sqlite" or plain in ("", ":memory:"):
        return None
    path = Path(written).expanduser().absolute()
    if os.path.isfile(path):  # noqa: PTH113
        return path
    if os.path.isdir(path.parent):  # noqa: PTH112
        return path.parent / unquote(path.name.partition("?")[0])
    return Path(plain).expanduser().absolute()


def sqlite_uri(file: Path) -> str:
    """The address under which the installed SQLAlchemy, and so MLflow, opens this file."""
    # It decodes `%` in a path from version 2.1 on, and always ends the path at `?`.
    if not re.search("[%?]", str(file)):
        return f"sqlite:///{file}"
    import sqlalchemy

    for path in (str(file), os.path.relpath(file)):
        uri = sqlalchemy.URL.create("sqlite", database=path).render_as_string()
        if sqlalchemy.make_url(uri).database == path:
            return uri
    return f"sqlite:///{file.as_uri()}?uri=true"
