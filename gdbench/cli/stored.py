"""Commands on sweeps that have run: `report`, `ui` and `sync`."""

import os
import signal
import sys
import webbrowser
from pathlib import Path

from gdbench import words
from gdbench.cli.running import show_report
from gdbench.errors import InputError, unknown
from gdbench.plan.outline import outline
from gdbench.plan.request import OPTIONS, Request, Settings
from gdbench.report import files
from gdbench.report.digest import Digest
from gdbench.report.summary import Summary
from gdbench.session import folder, saving
from gdbench.tracking import ui as mlflow_ui
from gdbench.tracking.address import Address
from gdbench.tracking.connect import Connection
from gdbench.tracking.recorder import Recorder

_ALLOWED = [key for key in OPTIONS if key.startswith("tracking.") or key == "out"]


def _options(request: Request) -> Settings:
    for key in (key for key in request.axes if key not in _ALLOWED):
        raise unknown("setting for this command:", key, _ALLOWED)
    return outline(request).options


def _name(sweep: str | None) -> str | None:
    """A sweep goes by its name, its run's id or its folder."""
    record = Path(sweep or "") / files.RECORD
    return str(files.read_record(record)["name"]) if sweep and record.is_file() else sweep


def report(request: Request, sweep: str | None) -> int:
    options = _options(request)
    with Connection(Address.of(options)) as connection:
        results, record = connection.call(lambda store: saving.fetch(store, _name(sweep)))
    out = folder.choose(options["out"], folder.new_name())
    digest = Digest(Summary(results, record["edges"]), record)
    saving.save(digest, out, None)
    show_report(digest, out)
    return 0


def sync(request: Request, given: str | None) -> int:
    """To the store that is named, or else to the one that the sweep was meant for."""
    if not given:
        raise InputError("Name the sweep's folder: gdbench sync DIR")
    options, out = _options(request), Path(given)
    digest = saving.read_folder(out)
    record = {**digest.record}
    if "tracking.experiment" not in request.axes:
        options["tracking.experiment"] = record["experiment"]
    if not options["tracking.uri"] and not os.environ.get("MLFLOW_TRACKING_URI"):
        if "***" in (record["store"] or ""):
            raise InputError(
                f"The password of {record['store']} is not kept. Name the store with tracking.uri=."
            )
        options["tracking.uri"] = record["store"]
    record["upload_rows"] |= options["tracking.upload_rows"]
    address = Address.of(options)
    with Connection(address) as connection:
        saving.sync(
            Digest(digest.summary, record),
            out,
            Recorder(connection, record["name"], record["rerun"]),
        )
    print(
        words.printable(
            f"The sweep {record['name']} and its {words.count(len(digest.table), 'trial')} are in "
            f"{address.shown}."
        )
    )
    return 0


def ui(request: Request, sweep: str | None, port: int | None, browse: bool) -> int:
    address = Address.of(_options(request))
    with Connection(address, for_mlflow=True) as connection:
        path = connection.call(
            lambda store: mlflow_ui.view(store, saving.require_sweep(store, _name(sweep)))
        )

    def announce(server: str) -> None:
        print(f"{server}{path}", flush=True)
        on_desktop = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
        if browse and on_desktop and sys.stdout.isatty():
            webbrowser.open(f"{server}{path}")

    if address.dialect in ("http", "https"):
        announce(address.without_login.rstrip("/"))
        return 0
    print("Starting MLflow's UI. Ctrl-C stops it.", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with mlflow_ui.serve(address, port) as (server, process):
            announce(server)
            return int(process.wait() != 0)
    except KeyboardInterrupt:
        return 0
