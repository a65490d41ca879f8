"""MLflow's variables mean here what they mean to MLflow, and a caller's settings stay theirs."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
import servers
from helpers import assert_same_results, runs_in

from gdbench.errors import InputError
from gdbench.tracking.address import Address

UNSET = {"tracking.uri": None, "tracking.experiment": None}
needs_workspaces = pytest.mark.skipif(
    not hasattr(mlflow, "set_workspace"), reason="this MLflow has no workspaces"
)


def test_the_experiment_is_the_settings_or_else_the_variables(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "theirs")
    folder = cli("lr=0.01").folder
    cli("lr=0.01,0.02", "tracking.experiment=gdbench")
    assert (len(runs_in(experiment="theirs")), len(runs_in())) == (1, 2)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    cli("sync", folder, "tracking.uri=sqlite:///copy.db")
    assert len(runs_in("sqlite:///copy.db", "theirs")) == 1


@needs_workspaces
def test_a_workspace_of_a_database(cli, monkeypatch, caplog):
    cli("lr=0.01")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
    assert cli("lr=0.01").results.reused[0] and "default workspace is used" in caplog.text
    monkeypatch.setenv("MLFLOW_ENABLE_WORKSPACES", "true")
    assert "MLFLOW_WORKSPACE names 'team'" in cli("lr=0.01", status=1).err
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        connection.execute(
            "INSERT INTO workspaces (name, default_artifact_root) VALUES ('team', ?)",
            [str(Path("team").absolute())],
        )
    results = cli("lr=0.01,0.02").results
    assert not results.reused.any() and list(Path("team").rglob("report.md"))
    assert {run.info.run_id for run in runs_in()} == set(results.run_id)
    monkeypatch.setenv("MLFLOW_WORKSPACE", "default")
    assert len(runs_in()) == 1


@pytest.mark.slow
@needs_workspaces
def test_a_workspace_of_a_server(cli, monkeypatch, tmp_path):
    with servers.mlflow_server(tmp_path, options=["--enable-workspaces"]) as address:
        mlflow.MlflowClient(address).create_workspace("team")
        monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
        cli("lr=0.01", f"tracking.uri={address}")
        assert len(runs_in(address)) == 1
        monkeypatch.delenv("MLFLOW_WORKSPACE")
        assert mlflow.MlflowClient(address).get_experiment_by_name("gdbench") is None


@pytest.mark.parametrize("uri", ["./mlruns", "file:mlruns"])
def test_a_folder_of_runs_is_used_or_refused_as_mlflow_does(cli, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    try:
        mlflow.MlflowClient(Path("probe").absolute().as_uri())
    except mlflow.MlflowException as refusal:
        ran = cli("lr=0.01", status=1)
        assert " ".join(str(refusal).split()) in ran.text and "tracking.uri" not in ran.err
        assert "MLFLOW_TRACKING_URI" in ran.err
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    first = cli("lr=0.01").results
    assert_same_results(cli("report").results, first)
    assert cli("lr=0.01,0.02").results.reused.tolist() == [True, False]
    assert len(runs_in(Path("mlruns").absolute().as_uri())) == 2


def test_a_malformed_variable_is_named(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mlflow.db")
    assert "MLFLOW_TRACKING_URI=mlflow.db is not" in cli("lr=0.01", status=2).err


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_needs_a_path(monkeypatch, uri):
    with pytest.raises(InputError, match=r"tracking\.experiment=/Users/"):
        Address.of(UNSET | {"tracking.uri": uri})
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/rates")
    assert Address.of(UNSET | {"tracking.uri": uri}).experiment == "/Users/me/rates"


@pytest.mark.slow
def test_a_call_leaves_the_logger_and_the_environment_as_they_were():
    script = """
import logging, os, pathlib
import gdbench
def state():
    variables = {key: value for key, value in os.environ.items() if "MLFLOW" in key}
    return logging.getLogger("mlflow").level, variables
del os.environ["MLFLOW_MODEL_CATALOG_URI"]
os.environ |= {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "0"}
variables, store = state()[1], pathlib.Path("mlruns").absolute().as_uri()
gdbench.sweep(lr=0.01, tracking=store)
assert state() == (logging.INFO, variables), "as MLflow's own import leaves them"
logging.getLogger("mlflow").setLevel(logging.ERROR)
gdbench.sweep(lr=0.02, tracking=store)
assert state() == (logging.ERROR, variables)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
