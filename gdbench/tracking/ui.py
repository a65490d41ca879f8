"""Starts MLflow's UI, and gives the command that opens it on a sweep."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from gdbench.errors import InputError, StoreError
from gdbench.results.record import SweepRecord
from gdbench.tracking.address import DEFAULT_WORKSPACE, Address, redact
from gdbench.tracking.quiet import QUIET

_HOST, _USUAL_PORT = "127.0.0.1", 5000


def command(record: SweepRecord, folder: Path) -> str:
    """The shell command that opens the UI on the sweep that was written to `folder`."""
    path = f"./{folder}" if str(folder).startswith("-") else str(folder)
    store = record["store"]
    login = [f"tracking.uri={store}"] if store and not with_password(store) else []
    return shlex.join(["gdbench", "ui", path, *login])


def with_password(store: str) -> str | None:
    """The whole address of a store that a record names; None if its password is not at hand."""
    if "***" not in store:
        return store
    from_environment = os.environ.get("MLFLOW_TRACKING_URI", "")
    return from_environment if redact(from_environment) == store else None


def _free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else [_USUAL_PORT, 0]:
        with (
            contextlib.suppress(OSError, OverflowError),
            socket.create_server((_HOST, port)) as probe,
        ):
            return int(probe.getsockname()[1])
    raise InputError(f"Port {wanted} cannot be used. Name another with --port.")


@contextlib.contextmanager
def serve(address: Address, port: int | None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Run MLflow's server on a store, and yield its address and process once it answers."""
    port = _free_port(port)
    # The store is named in the environment, where other users cannot list it.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": address.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    if address.workspace != DEFAULT_WORKSPACE:
        settings["MLFLOW_ENABLE_WORKSPACES"] = "true"
    arguments = [
        sys.executable,
        "-P",
        "-m",
        "mlflow",
        "server",
        "--host",
        _HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with tempfile.TemporaryFile() as output:
        server = subprocess.Popen(
            arguments, env=os.environ | QUIET | settings, stdout=output, stderr=output
        )
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection((_HOST, port), 1):
                    break
                time.sleep(0.2)
            else:
                output.seek(0)
                last = output.read().decode(errors="replace").strip().splitlines()[-1:]
                raise address.failure(StoreError(f"MLflow's UI did not start: {''.join(last)}"))
            yield f"http://{_HOST}:{port}", server
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                parent = psutil.Process(server.pid)
                for process in [*parent.children(recursive=True), parent]:
                    process.terminate()
            server.wait()
