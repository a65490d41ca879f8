"""Results survive a full disk, an interruption, and folders with odd names."""

import errno
import os
import resource
import sqlite3
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import assert_same_results, finish, process

from gdbench.report import files
from gdbench.session import folder
from gdbench.tracking import connect
from gdbench.tracking.address import Address
from gdbench.tracking.bulk import BulkStore
from gdbench.tracking.recorder import Recorder


def names_in(path):
    return {entry.name for entry in Path(path).iterdir()}


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def test_every_file_that_fits_is_kept(cli):
    cli("lr=0.01")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    running = process("lr=0.01,0.02", "out=o", "tracking.uri=sqlite:///new.db", preexec_fn=limit)
    output = finish(running, status=1)
    assert "lr=0.0" in output and "Traceback" not in output
    assert "Cannot write report.html to o: File too large." in output
    assert names_in("o") == set(files.NAMES) - {"report.html"}
    assert not list(Path().glob("new.db.new*"))
    assert pd.read_parquet("o/results.parquet").run_id.isna().all()
    cli("sync", "o")
    assert (cli("report", "o").folder / "report.html").exists()


def test_a_sweep_that_cannot_be_written_is_still_recorded(cli, monkeypatch):
    first = cli("lr=0.01", "out=o").results
    with monkeypatch.context() as patch:
        for name in files.NAMES:
            patch.setitem(files._WRITERS, name, fail_with(OSError(errno.ENOSPC, "")))
        ran = cli("lr=0.02", "out=o", status=1)
    assert "No space left" in ran.err and names_in("o") == set(files.NAMES)
    assert_same_results(pd.read_parquet("o/results.parquet"), first)
    remedy = ran.err.rpartition(": gdbench ")[2].split()
    assert cli(*remedy).results.lr.tolist() == [0.02]


def test_a_file_is_tried_again_once_the_store_is_done(cli, monkeypatch):
    attempts = iter([fail_with(OSError(errno.ENOSPC, "")), files._WRITERS["report.md"]])
    monkeypatch.setitem(files._WRITERS, "report.md", lambda *given: next(attempts)(*given))
    assert names_in(cli("lr=0.01").folder) == set(files.NAMES)


def test_ctrl_c_while_writing_leaves_no_draft(cli, monkeypatch):
    monkeypatch.setitem(files._WRITERS, "report.html", fail_with(KeyboardInterrupt()))
    cli("lr=0.01", "out=o", status=1)
    assert not list(Path("o").glob(".draft-*"))


def test_ctrl_c_while_recording_keeps_the_files(cli, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "_write", lambda *_: None)
        patch.setattr(Recorder, "flush", fail_with(KeyboardInterrupt()))
        cli("lr=0.01", "out=o", status=1)
    assert names_in("o") == set(files.NAMES) and "gdbench sync o" in caplog.text
    assert pd.read_parquet("o/results.parquet").run_id.isna().all()


@pytest.mark.parametrize(("place", "words"), [("o", ["out=o"]), ("outputs/killed", [])])
def test_only_the_drafts_of_dead_processes_are_removed(cli, place, words):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    with folder.staging(Path(place)) as in_use:
        in_use.with_name(in_use.name.replace(f"-{os.getpid()}-", f"-{ended.pid}-")).mkdir()
        in_use.with_name(".draft-0a1b2c3d").mkdir()
        cli("lr=0.01", *words)
        assert list(Path(place).glob(".draft-*")) == [in_use]


@pytest.mark.parametrize("name", ["my%20proj", "what?", "a#b 100%"])
def test_a_folder_with_an_odd_name_opens_its_own_store(cli, monkeypatch, tmp_path, name):
    from mlflow import MlflowClient

    home = tmp_path / name
    home.mkdir()
    monkeypatch.chdir(home)
    first = cli("lr=0.01")
    assert cli("lr=0.01", f"tracking.uri='sqlite:///{home}/mlflow.db'").results.reused[0]
    cli("sync", first.folder)
    # What MLflow's UI is told leads it to the same runs and files.
    client = MlflowClient(Address.of({"tracking.uri": None, "tracking.experiment": None}).uri)
    sweeps = client.search_runs(["1"], "tags.`gdbench.sweep` != ''")
    assert [len(client.list_artifacts(sweep.info.run_id)) for sweep in sweeps] == [7, 7]
    assert names_in(tmp_path) == {name}


def test_an_sqlite_that_binds_few_values(cli, monkeypatch):
    usual = sqlite3.connect

    def limited(*arguments, **options):
        connection = usual(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 30)
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    first, again = (cli("lr=logspace(1e-4,1,40)", "iterations=5").results for _ in range(2))
    assert again.reused.all() and len({run_id[:4] for run_id in first.run_id}) == 40
    assert_same_results(again, first)


def test_a_trial_that_another_sweep_records_meanwhile_keeps_its_run(cli, monkeypatch):
    theirs = cli("lr=0.01").results
    monkeypatch.setattr(Recorder, "reusable", lambda *_: {})
    ours = cli("lr=0.01").results
    assert not ours.reused[0] and ours.run_id[0] == theirs.run_id[0]


def test_a_writer_sees_what_another_has_added(cli):
    cli("lr=0.01")
    store = connect.open_store(Address.of({"tracking.uri": None, "tracking.experiment": None}))
    assert isinstance(store, BulkStore) and not store.recorded({"none": ""})
    row = cli("lr=0.02").results.iloc[0]
    assert store.recorded({row.trial_id: row.problem_id}) == {row.trial_id: row.run_id}
    store.close()


def test_one_trial_takes_little_disk(cli):
    cli("lr=0.01")
    sizes = {path.stat().st_ino: path.stat().st_size for path in Path().rglob("*")}
    assert sum(sizes.values()) < 4e6
