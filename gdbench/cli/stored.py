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
from gdbench.plan.request import OPTIONS, Options, Request
from gdbench.report import files
from gdbench.report.contents import Report
from gdbench.report.summary import Summary
from gdbench.session import folder, saving
from gdbench.tracking import ui as mlflow_ui
from gdbench.tracking import view
from gdbench.tracking.address import Address
from gdbench.tracking.connect import Connection
from gdbench.tracking.recorder import Recorder
from gdbench.tracking.store import Store

_ALLOWED = [key for key in OPTIONS if key.startswith("tracking.") or key == "out"]
_KEEPING_THE_VIEW = (
    'To keep its columns and charts after Back or a reload, click "Override saved view", '
    "or open the link again."
)


def store_options(request: Request) -> Options:
    """The options of a command that takes only a store and a folder."""
    if refused := [key for key in request.axes if key not in _ALLOWED]:
        raise unknown("setting for this command:", refused[0], _ALLOWED)
    return outline(request).options


def _whole_address(store: str) -> str:
    if uri := mlflow_ui.with_password(store):
        return uri
    raise InputError(f"The password of {store} is not kept. Name the store with tracking.uri=.")


def _locate(request: Request, sweep: str | None) -> tuple[Address, str | None]:
    """The store and the name of a sweep that is given by its name, its run's id or its folder."""
    options = store_options(request)
    path = Path(sweep or "") / files.RECORD
    if not (sweep and path.is_file()):
        return Address.of(options), sweep
    record = files.read_record(path)
    if "tracking.experiment" not in request.axes:
        options["tracking.experiment"] = record["experiment"]
    if record["store"] and not options["tracking.uri"]:
        named = Address.of(options | {"tracking.uri": _whole_address(record["store"])})
        # An SQLite file that is gone has most likely moved along with the folder.
        if not named.file or named.file.exists():
            return named, record["name"]
    return Address.of(options), record["name"]


def report(request: Request, sweep: str | None) -> int:
    """Write a recorded sweep's files again, from its store alone."""
    options = store_options(request)
    address, name = _locate(request, sweep)
    with Connection(address) as connection:
        results, record = connection.call(lambda store: saving.fetch(store, name))
    out = folder.choose(options["out"], folder.new_name())
    report = Report(Summary(results, record["edges"]), record)
    saving.save(report, out, None)
    show_report(report, out)
    return 0


def sync(request: Request, given: str | None) -> int:
    """Record a sweep's folder in the store that is named, or else the one it was meant for."""
    if not given:
        raise InputError("Name the sweep's folder: gdbench sync DIR")
    options, out = store_options(request), Path(given)
    report = saving.read_folder(out)
    if report.record["command"].startswith("gdbench judge"):
        raise InputError(
            f"{out} holds verdicts on runs made elsewhere, which are not gdbench's to record. "
            "To add them to those runs, use gdbench judge --tag."
        )
    record = report.record.copy()
    if "tracking.experiment" not in request.axes:
        options["tracking.experiment"] = record["experiment"]
    is_named = options["tracking.uri"] or os.environ.get("MLFLOW_TRACKING_URI")
    if record["store"] and not is_named:
        options["tracking.uri"] = _whole_address(record["store"])
    record["upload_rows"] |= options["tracking.upload_rows"]
    address = Address.of(options)
    with Connection(address) as connection:
        saving.sync(
            Report(report.summary, record),
            out,
            Recorder(connection, record["name"], record["rerun"]),
        )
    print(
        words.printable(
            f"The sweep {record['name']} and its {words.count(len(report.table), 'trial')} are in "
            f"{address.shown}."
        )
    )
    return 0


def _recorded_name(store: Store, wanted: str | None) -> str:
    """The name of a sweep that has runs in the store, though it may not have finished."""
    names = store.sweep_names()
    # An unfinished sweep has no files yet, but its usual folder has its name.
    name = Path(wanted).name if wanted else next(iter(names), "")
    return name if name in names else saving.require_sweep(store, wanted).name


def ui(request: Request, sweep: str | None, port: int | None, browse: bool) -> int:
    """Print the link to a sweep's runs in MLflow's UI, and serve the UI unless the store does."""
    address, name = _locate(request, sweep)
    with Connection(address, for_mlflow=True) as connection:
        path = connection.call(lambda store: view.save(store, _recorded_name(store, name)))

    def announce(server: str) -> None:
        print(f"{server}{path}", flush=True)
        print(_KEEPING_THE_VIEW, file=sys.stderr)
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
