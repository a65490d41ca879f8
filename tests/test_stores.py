"""One suite for SQLite, PostgreSQL and a tracking server, read back with MLflow's own client."""

import json
import os
import re
import shutil
import signal
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import servers
from helpers import assert_same_results, client_of, finish, process, runs_in, wait_for

from gdbench.tracking import connect, runs
from gdbench.tracking.address import Address
from gdbench.tracking.client import ClientStore

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def new_database():
    with servers.postgres() as make:
        yield make


@pytest.fixture(scope="module")
def shared_database(new_database):
    return new_database("shared")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("server")) as address:
        yield address.replace("//", f"//user:{servers.PASSWORD}@")


class Store:
    def __init__(self, uri):
        self.uri, self.experiment = uri, f"it's {uuid.uuid4().hex[:6]}"
        self.words = f"tracking.uri={uri}", f"tracking.experiment={self.experiment}"

    @property
    def client(self):
        return client_of(self.uri)

    def runs(self, condition="tags.trial_id != ''"):
        return runs_in(self.uri, self.experiment, condition)

    def sweeps(self):
        return self.runs("tags.`gdbench.sweep` != ''")


@pytest.fixture(
    params=[
        "sqlite",
        pytest.param("shared_database", marks=slow),
        pytest.param("server", marks=slow),
    ]
)
def store(request, tmp_path):
    is_file = request.param == "sqlite"
    return Store(
        f"sqlite:///{tmp_path}/mlflow.db" if is_file else request.getfixturevalue(request.param)
    )


def test_a_run_for_each_trial_and_one_for_the_sweep(cli, store):
    ran = cli("optimizer=gd,adam", "lr=0.01,1", *store.words)
    by_id = {run.info.run_id: run for run in store.runs()}
    assert len(by_id) == 4
    for row in ran.results.itertuples():
        run = by_id[row.run_id]
        assert (run.data.tags["outcome"], run.data.tags["trial_id"]) == (row.outcome, row.trial_id)
        assert run.info.end_time - run.info.start_time == np.ceil(1000 * row.wall_time_s)
        assert (run.data.params["optimizer"], run.data.metrics["lr"]) == (row.optimizer, row.lr)
        curve = sorted(
            (p.step, p.value) for p in store.client.get_metric_history(row.run_id, "loss")
        )
        assert curve == [
            (s, v) for s, v in zip(row.curve_steps, row.curve_loss, strict=True) if v < 1e300
        ]
    (broken,) = store.runs("tags.outcome = 'non_finite'")
    assert broken.data.metrics["nan_step"] == ran.results.nan_step.max()
    (sweep,) = store.sweeps()
    assert {file.path for file in store.client.list_artifacts(sweep.info.run_id)} == {
        p.name for p in ran.folder.iterdir()
    }
    assert [given.dataset.name for given in sweep.inputs.dataset_inputs] == ["line"]


def test_only_what_is_missing_runs(cli, store):
    first = cli("optimizer=gd,sgd", "lr=0.001,1", *store.words).results
    ran = cli("optimizer=gd,sgd", "lr=0.001,0.01,1", *store.words)
    assert "4 reused" in ran.text and len(store.runs()) == 6
    reused = ran.results[ran.results.reused].reset_index(drop=True)
    pd.testing.assert_frame_equal(reused.drop(columns="reused"), first.drop(columns="reused"))
    for sweep, size in zip(store.sweeps(), (6, 4), strict=True):
        assert len(store.runs(f"tags.`sweep.{sweep.data.tags['gdbench.sweep']}` = 'trial'")) == size
    again = cli("lr=0.001", "rerun=true", *store.words).results
    assert not again.reused[0] and len(store.runs()) == 7
    assert cli("lr=0.001", *store.words).results.run_id[0] == again.run_id[0]


def test_report_needs_the_store_alone(cli, store):
    first = cli("advise", "optimizer=gd", "lr=0.5", "iterations=200", *store.words)
    later = cli("lr=0.002", *store.words)
    files = {path.name: path.read_bytes() for path in first.folder.iterdir()}
    shutil.rmtree("outputs")
    rebuilt = cli("report", first.folder.name, "--out", "again", *store.words)
    assert {path.name: path.read_bytes() for path in rebuilt.folder.iterdir()} == files
    assert (
        later.out.partition("Report:")[0] == cli("report", *store.words).out.partition("Report:")[0]
    )
    assert first.folder.name in cli("report", "nothing", *store.words, status=2).err


def test_a_deleted_run_is_run_again_and_a_deleted_experiment_is_named(cli, store):
    first = cli("lr=0.01", *store.words).results
    store.client.delete_run(first.run_id[0])
    assert cli("lr=0.01", *store.words).results.run_id[0] != first.run_id[0]
    store.client.delete_experiment(store.runs()[0].info.experiment_id)
    ran = cli("lr=0.01", *store.words, status=1)
    assert "mlflow experiments restore" in ran.err and len(ran.results) == 1


def test_other_peoples_runs_are_left_alone(cli, store):
    cli("lr=0.01", *store.words[:1])
    client = store.client
    theirs = client.create_run(
        client.create_experiment(store.experiment, str(Path("theirs").absolute())),
        tags={"trial_id": "7"},
    )
    before = client.get_run(theirs.info.run_id).to_dictionary()
    cli("lr=0.01", *store.words)
    assert client.get_run(theirs.info.run_id).to_dictionary() == before


def test_sync_records_once(cli, store):
    failed = cli(
        "optimizer=gd,sgd,adam",
        "lr=0.01,1",
        "rerun=true",
        "tracking.uri=sqlite:////proc/none/x.db",
        status=1,
    )
    assert f"gdbench sync {failed.folder}" in failed.err and failed.results.run_id.isna().all()
    for _ in range(2):
        cli("sync", failed.folder, *store.words)
        assert {run.info.run_id for run in store.runs()} == set(failed.results.run_id)
        assert len(store.sweeps()) == 1
    again = cli("optimizer=gd,sgd,adam", "lr=0.01,1", *store.words).results
    assert again.reused.all()
    assert_same_results(again, failed.results)


def test_a_newer_format_is_refused(cli, store):
    run_id = cli("lr=0.01", *store.words).results.run_id[0]
    for newer in (run_id, store.sweeps()[0].info.run_id):
        store.client.set_tag(newer, runs.RECORD, json.dumps({"format_version": 99}))
    assert "Upgrade gdbench" in cli("lr=0.01", *store.words, status=1).err
    assert "format version 99" in cli("report", *store.words, status=1).err


def test_raw_rows_go_only_where_they_are_asked_for_and_passwords_nowhere(cli, store):
    Path("private.csv").write_text("x,y\n1.234567,7.654321\n2.5,9\n4.1,13\n0.3,5\n")

    def where_the_row_is(*words):
        ran = cli("advise", "--data", "private.csv", "optimizer=gd", *store.words, *words)
        uploaded = Path(tempfile.mkdtemp(dir="."))
        store.client.download_artifacts(store.sweeps()[0].info.run_id, "", str(uploaded))
        assert len(contents(uploaded)) == 7
        places = {
            "screen": [ran.text],
            "folder": contents(ran.folder),
            "runs": [str(run.to_dictionary()) for run in store.runs("")],
            "artifacts": contents(uploaded),
        }
        assert servers.PASSWORD not in str(places)
        return {
            place
            for place, texts in places.items()
            if re.search(r"7\.65432\d?\b|1\.2345\d\d?\b", str(texts))
        }

    def contents(folder):
        return [
            pd.read_parquet(path).to_json()
            if path.suffix == ".parquet"
            else path.read_text("utf-8")
            for path in folder.iterdir()
        ]

    assert where_the_row_is() == set()
    on_this_machine = {"folder", "artifacts"} if store.uri.startswith("sqlite") else {"folder"}
    assert where_the_row_is("report.rows=true") == on_this_machine
    assert where_the_row_is("tracking.upload_rows=true") == {"folder", "artifacts"}


@slow
def test_four_sweeps_at_once_on_a_new_store(store, request):
    if store.uri.startswith("postgres"):
        store = Store(request.getfixturevalue("new_database")("fresh"))
    count = 12 if store.uri.startswith("http") else 400
    grids = [f"lr=range({1 + i * count // 4},{1 + count + i * count // 4})" for i in range(4)]
    for running in [
        process(grid, "optimizer=adam", "iterations=50", f"out=o{i}", *store.words)
        for i, grid in enumerate(grids)
    ]:
        finish(running)
    found = store.runs()
    assert len(found) == len({run.data.tags["trial_id"] for run in found}) == count * 7 // 4
    assert {run.info.status for run in found} == {"FINISHED"} and len(store.sweeps()) == 4
    assert set(pd.read_parquet("o2/results.parquet").run_id) <= {run.info.run_id for run in found}


@slow
def test_kills_while_a_new_database_gets_its_tables(new_database):
    import psycopg

    store = Store(new_database("killed"))
    count = "SELECT count(*) FROM information_schema.tables WHERE table_schema = 'public'"
    with psycopg.connect(store.uri.replace("+psycopg", ""), autocommit=True) as watcher:
        for tables in (1, 20):
            running = process("lr=0.01", *store.words)
            wait_for(lambda least=tables: watcher.execute(count).fetchone()[0] >= least)
            running.kill()
            running.communicate()
    finish(process("lr=0.01", *store.words))
    assert [run.info.status for run in store.runs()] == ["FINISHED"]


@slow
def test_a_folder_whose_name_is_too_long_for_the_database(cli, shared_database, monkeypatch):
    store, deep = Store(shared_database), Path("d" * 150).absolute()
    deep.mkdir()
    monkeypatch.setenv("XDG_DATA_HOME", tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.chdir(deep)
    cli("lr=0.01", *store.words)
    assert len(store.client.list_artifacts(store.sweeps()[0].info.run_id)) == 7

    # An experiment that already has such a location is mended.
    import psycopg

    with psycopg.connect(store.uri.replace("+psycopg", ""), autocommit=True) as connection:
        connection.execute(
            "UPDATE experiments SET artifact_location = %s || experiment_id WHERE name = %s",
            [f"{deep}/mlflow-artifacts/", store.experiment],
        )
    cli("lr=0.02", *store.words)
    assert len(store.runs()) == len(store.sweeps()) == 2
    shutil.rmtree(os.environ["XDG_DATA_HOME"])


@slow
def test_a_distant_mysql_gets_whole_tables_whatever_stops_the_sweep(cli, monkeypatch):
    import sqlalchemy

    with servers.mariadb() as near, servers.proxy(near, delay=0.01) as far:
        engine = sqlalchemy.create_engine(near)
        cli("plan", "lr=0.01", f"tracking.uri={far}")
        assert not sqlalchemy.inspect(engine).get_table_names()
        running = process("lr=0.01", f"tracking.uri={far}", start_new_session=True)
        wait_for(lambda: len(sqlalchemy.inspect(engine).get_table_names()) > 8)
        os.killpg(running.pid, signal.SIGKILL)
        running.communicate()
        # The tables take much longer than this.
        monkeypatch.setattr(connect, "_PATIENCE", 5)
        first = cli("lr=0.01", f"tracking.uri={far}")
        assert cli("lr=0.01,0.02", f"tracking.uri={near}").results.reused.tolist() == [True, False]
        assert_same_results(
            cli("report", first.folder.name, f"tracking.uri={near}").results, first.results
        )
        assert [run.info.status for run in runs_in(near)] == ["FINISHED"] * 2


@slow
def test_a_server_that_asks_for_patience_gets_it(cli, server, monkeypatch):
    monkeypatch.setattr(connect, "_PATIENCE", 4)
    refusals = []

    def too_many(request):
        if not refusals and b"runs/create" not in request:
            return None
        if refusals and time.monotonic() > refusals[0] + 7:
            return None
        refusals.append(time.monotonic())
        return b"HTTP/1.0 429 Too Many Requests\r\nRetry-After: 2\r\nContent-Length: 0\r\n\r\n"

    with servers.proxy(server, intercept=too_many) as busy:
        store = Store(busy)
        cli("lr=0.01,0.02", *store.words)
        assert refusals and [run.info.status for run in store.runs()] == ["FINISHED"] * 2


@slow
def test_a_database_connection_that_is_cut_midway(cli, new_database):
    import psycopg

    store = Store(new_database("cut"))
    cli("lr=2", *store.words)
    running = process("lr=logspace(1e-4,1,4000)", "out=o", *store.words)
    others = "pg_stat_activity WHERE datname = 'cut' AND pid != pg_backend_pid()"
    trials = "SELECT count(*), count(DISTINCT value) FROM tags WHERE key = 'trial_id'"
    with psycopg.connect(store.uri.replace("+psycopg", ""), autocommit=True) as watcher:
        wait_for(lambda: watcher.execute(trials).fetchone()[0] > 1)
        watcher.execute(f"SELECT pg_terminate_backend(pid) FROM {others}")
        output = finish(running, status=1)
        assert "gdbench sync o" in output and "Traceback" not in output
        cli("sync", "o", *store.words)
        assert watcher.execute(trials).fetchone() == (4001, 4001)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("shared_database", marks=slow)])
def test_bulk_runs_equal_the_clients(cli, request, monkeypatch, kind):
    uri = f"sqlite:///{Path.cwd()}/mlflow.db" if kind == "sqlite" else request.getfixturevalue(kind)
    bulk, client = Store(uri), Store(uri)
    folder = cli("optimizer=gd,sgd,adam", "lr=0.01,1", *bulk.words).folder
    monkeypatch.setattr(connect, "open_store", lambda address, _: ClientStore(address))
    cli("sync", folder, *client.words)

    def seen(store):
        described = {}
        for run in store.runs(""):
            info = dict(run.info)
            location = store.client.get_experiment(info.pop("experiment_id")).artifact_location
            assert info.pop("artifact_uri") == f"{location}/{info.pop('run_id')}/artifacts"
            info["duration"] = info.pop("end_time") - info.pop("start_time")
            history = {
                key: sorted(
                    (p.step, p.value) for p in store.client.get_metric_history(run.info.run_id, key)
                )
                for key in run.data.metrics
            }
            data = run.data.to_dictionary()
            # A whole number that went through a table is written as a float.
            record = runs.record_of(data["tags"])
            data["tags"] = {k: v for k, v in data["tags"].items() if not k.startswith(runs.RECORD)}
            described[run.info.run_name] = (
                info,
                data,
                record,
                history,
                run.inputs.to_dictionary(),
            )
        return described

    ours, theirs = seen(bulk), seen(client)
    assert len(ours) == len(theirs) == 7
    for name, parts in ours.items():
        for part, same_part in zip(parts, theirs[name], strict=True):
            assert part == same_part


@slow
def test_a_run_that_a_kill_cut_short_is_finished(cli, server, monkeypatch):
    store = Store(server)
    with monkeypatch.context() as patch:
        patch.setattr(ClientStore, "_complete", lambda *_: 1 / 0)
        cli("lr=0.01", *store.words, status=1)
    assert [run.info.status for run in store.runs()] == ["RUNNING"]
    row = cli("lr=0.01", *store.words).results.iloc[0]
    (run,) = store.runs()
    assert (run.info.status, run.data.metrics["final_loss"]) == ("FINISHED", row.final_loss)


def test_a_problems_own_metrics_survive_the_store(cli, store):
    ran = cli("lr=0.01,0.02", "tracking.uri=sqlite:///first.db")
    ran.results.assign(**{"validation_top 5%": [0.25, np.nan]}).to_parquet(
        ran.folder / "results.parquet"
    )
    cli("sync", ran.folder, *store.words)
    again = cli("lr=0.01,0.02", *store.words).results
    assert again.reused.all()
    np.testing.assert_array_equal(again["validation_top 5%"], [0.25, np.nan])
    assert store.client.get_run(again.run_id[0]).data.metrics["validation_top 5_"] == 0.25


def test_unfinished_sweeps_are_listed_too(cli, store, monkeypatch):
    finished = cli("lr=0.01", *store.words).folder.name
    with monkeypatch.context() as patch:
        patch.setattr(runs, "sweep_run", lambda _: 1 / 0)
        unfinished = cli("lr=0.02", *store.words, status=1).folder.name
    address = Address.of({"tracking.uri": store.uri, "tracking.experiment": store.experiment})
    with connect.Connection(address) as connection:
        assert connection.call(lambda opened: opened.sweep_names()) == [unfinished, finished]


def test_many_weights_survive_the_store(cli, store):
    words = (
        "dataset=digits",
        "model=softmax,mlp",
        "model.hidden=32,64",
        "lr=0.01",
        "iterations=2",
        *store.words,
    )
    first, second = cli(*words).results, cli(*words).results
    assert second.reused.all() and [len(weights) for weights in second.weights] == [650, 2410, 0]
    np.testing.assert_array_equal(first.weights[1], second.weights[1])
