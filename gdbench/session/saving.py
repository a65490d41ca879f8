"""Writes a finished sweep to its folder and its store, and brings one back from either."""

import contextlib
import logging
import os
import shlex
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from gdbench import words
from gdbench.errors import GdbenchError, InputError, StoreError
from gdbench.report import files
from gdbench.report.contents import Report
from gdbench.report.summary import Summary
from gdbench.results import table
from gdbench.results.columns import cells
from gdbench.results.record import SweepRecord
from gdbench.session import folder as folders
from gdbench.session.progress import Bar
from gdbench.tracking.connect import Connection
from gdbench.tracking.recorder import Recorder
from gdbench.tracking.store import Store, StoredSweep

log = logging.getLogger("gdbench")


def save(report: Report, folder: Path, recorder: Recorder | None) -> None:
    """Write a sweep's files and finish recording it. If one of the two fails, the other is done."""
    if recorder:
        _set_run_ids(report.table, recorder.expected_run_ids())
    failures = _write(report, folder, files.NAMES, is_new=True)
    if failures and recorder:
        # The store may have held the room for a moment. Its failure is raised again below.
        with contextlib.suppress(StoreError):
            _flush(recorder)
        is_new = len(failures) == len(files.NAMES)
        failures = _write(report, folder, list(failures), is_new)
    written = [name for name in files.NAMES if name not in failures]
    try:
        if recorder:
            _record(report, folder, written, recorder)
    except StoreError as error:
        lines = [str(error), _unwritten(folder, failures) if failures else ""]
        if {files.RECORD, files.PARQUET} <= set(written):
            lines.append(_how_to_sync(folder))
        raise StoreError("\n".join(filter(None, lines))) from None
    except KeyboardInterrupt:
        if not failures:
            log.warning("%s", _how_to_sync(folder))
        raise
    if failures:
        rebuild = f"gdbench report {report.record['name']}"
        remedy = f"\nThe sweep is recorded. To write its files later: {rebuild}" if recorder else ""
        raise GdbenchError(_unwritten(folder, failures) + remedy)


def _write(
    report: Report, folder: Path, names: Collection[str], is_new: bool = False
) -> dict[str, OSError]:
    """Put those of the files in place that can be written, and return why the others cannot."""
    try:
        with folders.staging(folder) as draft:
            failures = files.write(report, draft, names)
            if is_new and len(failures) < len(names):
                folders.set_earlier_aside(folder)
            folders.install(draft, folder)
    except OSError as error:
        return dict.fromkeys(names, error)
    return failures


def _unwritten(folder: Path, failures: Mapping[str, OSError]) -> str:
    error = next(iter(failures.values()))
    reason = os.strerror(error.errno) if error.errno else error
    if len(failures) == len(files.NAMES):
        return f"Cannot write to {folder}: {reason}."
    return f"Cannot write {', '.join(failures)} to {folder}: {reason}. The other files are there."


def _how_to_sync(folder: Path) -> str:
    command = f"gdbench sync {shlex.quote(str(folder))}"
    return f"The results are in {folder}. To record them later: {command}"


def _set_run_ids(results: pd.DataFrame, run_ids: Mapping[str, str]) -> bool:
    """Returns whether that changed any."""
    ids = [run_ids.get(trial) for trial in results["trial_id"]]
    before = results["run_id"].fillna("").tolist()
    results["run_id"] = pd.Series(ids, results.index, dtype="str")
    return before != [run_id or "" for run_id in ids]


def _flush(recorder: Recorder) -> None:
    with Bar("Recording") as bar:
        recorder.flush(bar.show)


def _record(report: Report, folder: Path, written: Collection[str], recorder: Recorder) -> None:
    """Wait for the trials' runs, give the tables their true ids, and add the sweep's run."""
    try:
        _flush(recorder)
    finally:
        changed = _set_run_ids(report.table, dict(recorder.run_ids))
        outdated = [name for name in files.RESULTS if changed and name in written]
        if outdated and (failures := _write(report, folder, outdated)):
            log.warning("The run ids in %s could not be brought up to date.", ", ".join(failures))
    _add_sweep(report, {name: folder / name for name in written}, recorder.connection)


def _add_sweep(report: Report, paths: dict[str, Path], connection: Connection) -> None:
    """Users' rows leave this machine only if they asked for that."""
    record = report.record
    has_rows = any(picture["private"] and picture["points"] for picture in record["pictures"])
    with contextlib.ExitStack() as stack:
        if has_rows and not record["upload_rows"] and not connection.call(Store.is_local):
            record = record.copy()
            record["pictures"] = [
                picture | {"points": None} if picture["private"] else picture
                for picture in record["pictures"]
            ]
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if failures := files.write(
                Report(report.summary, record), scratch, files.WITH_PICTURES
            ):
                raise StoreError(_unwritten(scratch, failures))
            paths = paths | {name: scratch / name for name in files.WITH_PICTURES}
        connection.call(lambda store: store.add_sweep(record, list(paths.values())))


def read_folder(folder: Path) -> Report:
    """The sweep whose files are in a folder."""
    if not all((folder / name).is_file() for name in (files.RECORD, files.PARQUET)):
        raise InputError(f"{folder} does not hold a sweep's {files.RECORD} and {files.PARQUET}.")
    try:
        record = files.read_record(folder / files.RECORD)
        return Report(Summary(table.read_parquet(folder / files.PARQUET), record["edges"]), record)
    except (ValueError, KeyError) as error:
        raise InputError(f"The sweep's files in {folder} are damaged: {error}") from None


def sync(report: Report, folder: Path, recorder: Recorder) -> None:
    """Record a sweep that is in a folder."""
    rows = table.to_rows(report.table)
    recorder.expect(map(cells, rows))
    recorder.add(rows)
    # If the store fails now, the folder keeps the run ids that it has.
    _flush(recorder)
    _record(report, folder, [name for name in files.NAMES if (folder / name).exists()], recorder)


def require_sweep(store: Store, wanted: str | None) -> StoredSweep:
    """The finished sweep that is named, or the latest. It is an error if there is none."""
    if found := store.find_sweep(wanted):
        return found
    where = f"in the experiment {store.address.experiment!r} of {store.address.shown}"
    names = [sweep.name for sweep in store.sweeps()]
    if not names:
        raise InputError(f"There is no sweep {where}. Run one, or name a store with tracking.uri=.")
    raise InputError(f"There is no sweep {wanted!r} {where}. The latest are: {words.some(names)}")


def fetch(store: Store, wanted: str | None) -> tuple[pd.DataFrame, SweepRecord]:
    """A stored sweep's table and record, from its artifacts, or else more slowly from its runs."""
    sweep = require_sweep(store, wanted)
    record = store.sweep_record(sweep)
    with tempfile.TemporaryDirectory() as scratch:
        if path := store.artifact(sweep.run_id, files.RECORD, Path(scratch)):
            record = files.read_record(path)
        if path := store.artifact(sweep.run_id, files.PARQUET, Path(scratch)):
            return table.read_parquet(path), record
    rows = list(store.rows(store.members(sweep.name).values()))
    if not rows:
        raise StoreError(f"The sweep {sweep.name} has neither its files nor its runs any more.")
    rows.sort(key=lambda row: (row["dataset"], row["optimizer"], row["lr"], row["iterations"]))
    return table.from_rows(rows), record
