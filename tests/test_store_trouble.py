"""Stores that are old, odd, moved, locked, full or gone."""

import gzip
import resource
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import servers
from helpers import (
    ROOT,
    assert_same_results,
    client_of,
    finish,
    free_port,
    process,
    runs_in,
    wait_for,
)

from gdbench.tracking import connect, database, schema
from gdbench.tracking.address import redact

STORED = ROOT / "tests" / "stored"


def sql(*statements):
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def test_the_installed_revision_is_mlflows():
    from mlflow.store.db.utils import _get_latest_schema_revision

    assert schema.installed_revision() == _get_latest_schema_revision()


def test_another_versions_store_is_never_migrated(cli, caplog):
    cli("lr=0.01")
    sql("UPDATE alembic_version SET version_num = '0584bdc529eb'", "DROP TABLE trace_tags")
    layout = sql("SELECT sql FROM sqlite_master")
    assert cli("lr=0.01,0.02").results.reused.tolist() == [True, False]
    assert "mlflow db upgrade" in caplog.text
    assert "mlflow db upgrade" in cli("ui", status=1).err
    assert sql("SELECT sql FROM sqlite_master") == layout
    sql("ALTER TABLE runs ADD COLUMN colour TEXT")
    before = Path("mlflow.db").read_bytes()
    assert "install the version that made it" in cli("lr=0.03", status=1).err
    assert Path("mlflow.db").read_bytes() == before


def test_an_unknown_layout_takes_the_client(cli, monkeypatch):
    cli("lr=0.01")
    sql("ALTER TABLE runs ADD COLUMN colour TEXT")
    monkeypatch.delattr(connect, "BulkStore")
    results = cli("lr=0.01,0.02").results
    assert results.reused.tolist() == [True, False]
    assert {run.info.run_id for run in runs_in()} == set(results.run_id)


@pytest.mark.parametrize("content", ["text", "database"])
def test_a_file_that_is_no_store_is_left_alone(cli, content):
    sql("CREATE TABLE mine (a)") if content == "database" else Path("mlflow.db").write_text(
        "my notes " * 50
    )
    before = Path("mlflow.db").read_bytes()
    assert len(cli("lr=0.01", status=1).results) == 1
    assert Path("mlflow.db").read_bytes() == before


def test_a_moved_folder(cli, monkeypatch, tmp_path):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir("old")
    first = cli("lr=0.01").results
    (tmp_path / "old").rename(tmp_path / "new")
    assert_same_results(cli("report").results, first)
    assert cli("lr=0.01").results.reused[0] and not (tmp_path / "old").exists()
    for sweep in runs_in(condition="tags.`gdbench.sweep` != ''"):
        assert len(client_of().list_artifacts(sweep.info.run_id)) == 7


def test_the_runs_alone_restore_a_report(cli):
    first = cli("advise", "optimizer=gd,sgd", "iterations=100")
    shutil.rmtree("mlflow-artifacts")
    again = cli("report")
    assert_same_results(again.results, first.results)
    pd.testing.assert_frame_equal(again.summary, first.summary)


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_store(cli, monkeypatch, lock):
    cli("lr=0.01")
    monkeypatch.setattr(database, "LOCK_SECONDS", 0.2)
    with closing(sqlite3.connect("mlflow.db")) as holder:
        holder.execute(f"BEGIN {lock}")
        ran = cli("lr=0.01,0.02", status=1)
    assert "locked" in ran.err and len(ran.results) == 2
    cli("sync", ran.folder)
    assert len(runs_in()) == 2


def test_a_store_that_fills_up_midway(cli):
    cli("lr=0.01")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000_000,) * 2)  # noqa: E731
    output = finish(process("lr=logspace(1e-4,1,1500)", "out=o", preexec_fn=limit), status=1)
    assert "gdbench sync o" in output and len(pd.read_parquet("o/results.parquet")) == 1500
    cli("sync", "o")
    assert sql("SELECT count(*), count(DISTINCT value) FROM tags WHERE key = 'trial_id'") == [
        (1501, 1501)
    ]


@pytest.mark.parametrize(
    "scheme", ["http", pytest.param("postgresql+psycopg", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("password", ["hunter2", "hun%40ter2", "hun@ter2/x"])
def test_an_unreachable_store_keeps_its_password(cli, caplog, monkeypatch, scheme, password):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    uri = f"{scheme}://me:{password}@127.0.0.1:{free_port()}/db"
    if "@" in password:
        # Unescaped, part of it would be taken for the host, so nothing is contacted.
        ran = cli("lr=0.01", f"tracking.uri={uri}", status=2)
    else:
        ran = cli("lr=0.01", f"tracking.uri={uri}", status=1)
        assert not any(b"ter2" in path.read_bytes() for path in ran.folder.glob("[cs]*"))
        assert "tracking.uri" in cli("sync", ran.folder, status=2).err
    assert "ter2" not in ran.text + caplog.text + cli(f"tracking.uri={uri}", "--cfg", "all").out


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://u:pw9@h/db",
        "postgresql://h/db?password=pw9&a=b",
        "postgresql:/u:pw9@h",
        "u:pw9@h:5000",
        "tracking.uri=http://:pw9@h",
        "http://pw9pw9pw9pw9pw9pw9pw9@h",
    ],
)
def test_redaction(uri):
    assert "pw9" not in redact(uri) and "h" in redact(uri)


def test_a_server_that_never_answers(cli, monkeypatch):
    monkeypatch.setattr(connect, "_PATIENCE", 3)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ran = cli("lr=0.01", f"tracking.uri=http://127.0.0.1:{silent.getsockname()[1]}", status=1)
    assert "no answer" in ran.err and len(ran.results) == 1


@pytest.mark.slow
def test_a_server_that_goes_away_midway(cli, tmp_path):
    port = free_port()
    with servers.mlflow_server(tmp_path, port) as address:
        running = process("lr=logspace(1e-4,1,100)", "out=o", f"tracking.uri={address}")
        with closing(sqlite3.connect("server.db")) as watcher:
            wait_for(lambda: watcher.execute("SELECT count(*) FROM runs").fetchone()[0] > 10)
    assert "gdbench sync o" in finish(running, status=1)
    with servers.mlflow_server(tmp_path, port):
        cli("sync", "o")
        assert [run.info.status for run in runs_in(address)] == ["FINISHED"] * 100


def test_a_sweep_opens_no_socket():
    script = (
        "import sys\n"
        "from gdbench.cli.main import run\n"
        "seen = []\n"
        "sys.addaudithook(lambda e, a: e in ('socket.connect', 'socket.getaddrinfo') and "
        "seen.append(a))\n"
        "assert run(['lr=0.01']) == run(['report']) == 0 and not seen\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_solo_times_from_two_machines_are_marked(cli, monkeypatch):
    cli("lr=0.01", "timing=solo")
    monkeypatch.setattr("gdbench.machine.description", lambda: "another")
    assert "2 machines and cannot be compared" in cli("lr=0.01,0.02", "timing=solo").text


@pytest.mark.parametrize("version", sorted(path.name for path in STORED.glob("*")))
def test_a_sweep_of_each_released_format_opens(cli, version):
    shutil.copytree(STORED / version / "out", "out")
    with closing(sqlite3.connect("mlflow.db")) as connection:
        connection.executescript(
            gzip.decompress((STORED / version / "store.sql.gz").read_bytes()).decode()
        )
    stored = pd.read_parquet("out/results.parquet")
    restored = cli("report")
    assert_same_results(restored.results[stored.columns], stored)
    cli("sync", "out", "tracking.uri=sqlite:///new.db")
    assert_same_results(
        cli("report", "tracking.uri=sqlite:///new.db").results[stored.columns], stored
    )
