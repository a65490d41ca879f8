"""What several test files share."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import gdbench

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
COMMAND = [sys.executable, "-m", "gdbench"]
# Columns that differ between two runs of one trial.
CIRCUMSTANCES = ["wall_time_s", "run_id", "reused", "machine"]


def one(**settings):
    """The row of a single trial."""
    (row,) = gdbench.sweep(**settings).to_dict("records")
    return row


def random_problem(seed, rows=40, features=3, classes=0):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, features))
    scores = x @ generator.standard_normal((features, max(classes, 1)))
    scores += generator.standard_normal(scores.shape)
    return x, scores.argmax(axis=1) * 1.0 if classes else scores[:, 0] + 1


def with_ones(x):
    return np.column_stack([x, np.ones(len(x))])


def assert_same_results(left, right):
    left, right = (
        table.drop(columns=CIRCUMSTANCES).sort_values("trial_id", ignore_index=True)
        for table in (left, right)
    )
    pd.testing.assert_frame_equal(left, right, check_exact=True)


def process(*words, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(running, status=0):
    output = running.communicate(timeout=240)[0]
    assert running.returncode == status, output
    return output


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def client_of(uri="sqlite:///mlflow.db"):
    from mlflow import MlflowClient

    if uri.startswith("sqlite:///"):
        uri = f"sqlite:///{Path(uri.removeprefix('sqlite:///')).absolute()}"
    return MlflowClient(uri)


def runs_in(uri="sqlite:///mlflow.db", experiment="gdbench", condition="tags.trial_id != ''"):
    client = client_of(uri)
    number = client.get_experiment_by_name(experiment).experiment_id
    return list(client.search_runs([number], condition, max_results=50_000))
