"""MLflow's UI, opened on a sweep's runs."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import psutil

from gdbench.errors import InputError, StoreError
from gdbench.tracking.address import Address
from gdbench.tracking.quiet import QUIET
from gdbench.tracking.runs import sweep_tag
from gdbench.tracking.store import Store, StoredSweep

_HOST, _USUAL_PORT = "127.0.0.1", 5000
# Few, so that the last is in view. A run's name has its dataset and optimizer.
_COLUMNS = ("metrics.`lr`", "metrics.`iterations`", "metrics.`final_loss`", "tags.`outcome`")
_SECTION = {"uuid": "curves", "name": "Loss curves", "display": True, "columns": 1}
# On a linear axis, one run that blows up flattens all the others.
_CURVES = {
    "uuid": "loss",
    "metricSectionId": "curves",
    "type": "LINE",
    "metricKey": "loss",
    "scaleType": "log",
    "xAxisScaleType": "log",
    "xAxisKey": "step",
    "runsCountToCompare": 10,
}


def view(store: Store, sweep: StoredSweep) -> str:
    """Saves a view with the columns and the chart that matter, and returns its path."""
    state = {
        "searchFilter": f"tags.`{sweep_tag(sweep.name)}` != ''",
        "orderByKey": "attributes.start_time",
        "orderByAsc": False,
        "startTime": "ALL",
        "lifecycleFilter": "Active",
        "selectedColumns": _COLUMNS,
        "compareRunSections": [_SECTION],
        "compareRunCharts": [_CURVES],
    }
    key = f"gdbench-{sweep.name}"
    store.tag_experiment(f"mlflow.sharedViewState.{key}", json.dumps(state))
    query = f"workflowType=machine_learning&viewStateShareKey={key}"
    return f"/#/experiments/{store.experiment_id}/runs?{query}"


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
    """Yields the server's address once it answers."""
    port = _free_port(port)
    # The store is named in the environment, where other users cannot list it.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": address.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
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
            command, env=os.environ | QUIET | settings, stdout=output, stderr=output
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
