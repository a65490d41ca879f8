"""Where a store is, and how to speak of it without its password."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from gdbench.errors import InputError, StoreError

DEFAULT_URI = "sqlite:///mlflow.db"
_SECRETS = re.compile(
    r"(?i:password|pwd|token|secret)=([^&;\s]*)"
    # Between the user and the host; a login with no user is a token; an address may be malformed.
    r"|://[^/:@]*:(.*)(?=@)|://([^/:@]+)(?=@)(?<=\w{20})|:(?!//)(.*)(?=@)"
)


def redact(uri: str) -> str:
    return _SECRETS.sub(lambda m: m[0][: m.start(m.lastindex or 0) - m.start()] + "***", uri)


@dataclass(frozen=True)
class Address:
    uri: str = field(repr=False)
    experiment: str

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Address":
        uri, experiment = options["tracking.uri"], options["tracking.experiment"]
        address = cls(uri or os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI, experiment)
        is_malformed = not re.match(r"[\w+-]+://|databricks$|file:", address.uri)
        if is_malformed or (address.dialect == "sqlite" and not address.file):
            raise InputError(
                f"tracking.uri={address.shown} is not the address of a store. Write "
                f"{DEFAULT_URI}, postgresql://USER@HOST/DATABASE or http://HOST:PORT."
            )
        login = address.uri.partition("://")[2].rpartition("@")[0]
        if address.is_remote and re.search("[@/#?]", login):
            raise InputError(
                f"The password in {address.shown} has one of @ / # ? in it. "
                "Write them as %40, %2F, %23 and %3F."
            )
        if len(experiment) > 250:
            raise InputError("tracking.experiment must have at most 250 characters.")
        if address.file:
            return cls(f"sqlite:///{address.file}", experiment)
        return address

    @property
    def shown(self) -> str:
        return redact(self.uri)

    @property
    def without_login(self) -> str:
        return re.sub(r"(?<=://).*@", "", self.shown)

    @property
    def dialect(self) -> str:
        return re.split(r"[+:]", self.uri)[0].lower()

    @property
    def is_database(self) -> bool:
        return self.dialect in ("sqlite", "postgresql", "mysql", "mssql")

    @property
    def is_remote(self) -> bool:
        return self.dialect not in ("sqlite", "file")

    @property
    def file(self) -> Path | None:
        """An SQLite store's file."""
        path = self.uri.partition(":///")[2].partition("?")[0]
        is_file = self.dialect == "sqlite" and path not in ("", ":memory:")
        return Path(path).expanduser().absolute() if is_file else None

    def failure(self, error: BaseException) -> StoreError:
        """A library's exception in a line, with every spelling of the password taken out."""
        text = str(getattr(error, "orig", None) or error) or type(error).__name__
        for found in _SECRETS.finditer(self.uri):
            secret = found[found.lastindex or 0]
            for spelling in {secret, unquote(secret), quote(secret, safe="")} - {""}:
                text = re.sub(re.escape(spelling), "***", text, flags=re.IGNORECASE)
        if isinstance(error, StoreError):
            return StoreError(text)
        reason = " ".join(text.split())[:300]
        return StoreError(f"The MLflow store {self.shown} cannot be used: {reason}")
