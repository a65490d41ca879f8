"""Writes a finished sweep to its folder and its store, and brings one back from either."""

import contextlib
import shlex
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from gdbench import words
from gdbench.errors import InputError, StoreError
from gdbench.report import files
from gdbench.report.digest import Digest
from gdbench.report.summary import Summary
from gdbench.results import table
from gdbench.session import folder as folders
from gdbench.session.progress import Bar
from gdbench.tracking.recorder import Recorder
from gdbench.tracking.store import Store, StoredSweep


def save(digest: Digest, folder: Path, recorder: Recorder | None) -> None:
    """The files are written whatever becomes of the store."""
    try:
        with folders.staging(folder) as draft:
            files.write_reports(digest, draft)
            if recorder:
                # A failure is raised again by the next use of the store, once the files are safe.
                with contextlib.suppress(StoreError):
                    _flush(digest.table, recorder)
            files.write_results(digest.table, draft)
            folders.install(draft, folder)
        if recorder:
            _add_sweep(digest, folder, recorder)
    except StoreError as error:
        command = f"gdbench sync {shlex.quote(str(folder))}"
        raise StoreError(
            f"{error}\nThe results are in {folder}. To record them later: {command}"
        ) from None


def _flush(results: pd.DataFrame, recorder: Recorder) -> None:
    with Bar("Recording") as bar:
        recorder.flush(bar.show)
    results["run_id"] = results["trial_id"].map(recorder.run_ids)


def _add_sweep(digest: Digest, folder: Path, recorder: Recorder) -> None:
    record, connection = digest.record, recorder.connection
    paths = {name: folder / name for name in files.NAMES if (folder / name).exists()}
    has_rows = any(picture["private"] and picture["points"] for picture in record["pictures"])
    with tempfile.TemporaryDirectory() as scratch:
        if has_rows and connection.address.is_remote and not record["upload_rows"]:
            pictures = [p | {"points": None} if p["private"] else p for p in record["pictures"]]
            record = {**record, "pictures": pictures}
            files.write_reports(Digest(digest.summary, record), Path(scratch))
            paths |= {path.name: path for path in Path(scratch).iterdir()}
        connection.call(lambda store: store.add_sweep(record, list(paths.values())))


def read_folder(folder: Path) -> Digest:
    if not all((folder / name).is_file() for name in (files.RECORD, files.PARQUET)):
        raise InputError(f"{folder} does not hold a sweep's {files.RECORD} and {files.PARQUET}.")
    try:
        record = files.read_record(folder / files.RECORD)
        return Digest(Summary(table.read_parquet(folder / files.PARQUET), record["edges"]), record)
    except (ValueError, KeyError) as error:
        raise InputError(f"The sweep's files in {folder} are damaged: {error}") from None


def sync(digest: Digest, folder: Path, recorder: Recorder) -> None:
    recorder.add(table.to_rows(digest.table))
    _flush(digest.table, recorder)
    with folders.staging(folder) as draft:
        files.write_results(digest.table, draft)
        for path in list(draft.iterdir()):
            path.replace(folder / path.name)
    _add_sweep(digest, folder, recorder)


def require_sweep(store: Store, wanted: str | None) -> StoredSweep:
    if found := store.find_sweep(wanted):
        return found
    where = f"in the experiment {store.address.experiment!r} of {store.address.shown}"
    names = [sweep.name for sweep in store.sweeps()]
    if not names:
        raise InputError(f"There is no sweep {where}. Run one, or name a store with tracking.uri=.")
    raise InputError(f"There is no sweep {wanted!r} {where}. The latest are: {words.some(names)}")


def fetch(store: Store, wanted: str | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """From the sweep's artifacts, which is quick, or else from its runs."""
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
