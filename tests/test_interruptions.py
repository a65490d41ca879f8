"""Real processes, stopped at seeded moments. GDBENCH_KILLS sets how many."""

import os
import pty
import signal
import sqlite3
import subprocess
import termios
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import COMMAND, assert_same_results, finish, process, wait_for

SWEEP = (
    "dataset=line,breast_cancer",
    "optimizer=gd,sgd,adam",
    "lr=logspace(1e-5,1,60)",
    "iterations=100,1000,3000",
)


def recorded():
    query = (
        "SELECT t.value, r.status FROM tags t JOIN runs r USING (run_uuid) WHERE t.key = 'trial_id'"
    )
    if not Path("mlflow.db").exists():
        return []
    with closing(sqlite3.connect("mlflow.db", timeout=30)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finish(process(*SWEEP, "tracking.uri=sqlite:///warm.db", cwd=folder))
    started = time.monotonic()
    finish(process(*SWEEP, "out=o", cwd=folder))
    return pd.read_parquet(folder / "o/results.parquet"), time.monotonic() - started


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("GDBENCH_KILLS", 4))))
def test_the_next_run_ends_as_if_nothing_had_happened(unbroken, seed):
    expected, seconds = unbroken
    running = process(*SWEEP, "out=o")
    time.sleep(np.random.default_rng(seed).uniform(0.2, 1) * seconds)
    running.send_signal(signal.SIGINT if seed % 4 == 3 else signal.SIGKILL)
    running.communicate()
    finish(process(*SWEEP, "out=o"))
    assert_same_results(pd.read_parquet("o/results.parquet"), expected)
    assert sorted(recorded()) == [(trial, "FINISHED") for trial in sorted(expected.trial_id)]


@pytest.mark.slow
def test_a_kill_while_mlflow_builds_the_first_store(tmp_path):
    environment = os.environ | {"GDBENCH_CACHE_DIR": str(tmp_path / "cache")}
    running = process("lr=0.01", env=environment, start_new_session=True)
    wait_for(lambda: list(Path("cache").glob("*/empty-store-*.db")))
    os.killpg(running.pid, signal.SIGKILL)
    running.communicate()
    assert "Compiling" in finish(process("lr=0.01", "optimizer=adam", env=environment))
    assert len(recorded()) == 1


def test_long_work_shows_a_bar_and_ctrl_c_keeps_what_is_done():
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    words = ["dataset=breast_cancer", "lr=1e-6", "iterations=10,1e8"]
    running = subprocess.Popen(
        [*COMMAND, *words],
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    shown = b""
    while b"Running 2 trials" not in shown:
        shown += os.read(screen, 1000)
    wait_for(recorded)
    running.send_signal(signal.SIGINT)
    assert running.wait(20) == 1
    with suppress(OSError):
        shown += os.read(screen, 100_000)
    assert b"Traceback" not in shown and len(recorded()) == 1
