"""Whole commands, with recording and reports, beside what a user could run instead."""

import itertools
import re
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import GDBENCH, PEERS, Result, command, command_time
from gdbench.data import bundled, generated

GRID = "optimizer=gd,momentum,adagrad,adam", "dataset=line,diabetes"
BUDGETS = "iterations=10,30,100,300,1000"
SMALL, LARGE = (*GRID, "lr=logspace(1e-6,1,12)"), (*GRID, BUDGETS, "lr=logspace(1e-6,1,250)")
STOCK = sys.executable, PEERS / "stock.py"
_numbers = itertools.count()


def fresh(*words, folder):
    """Nothing is reused: each run has an experiment of its own."""
    return command(GDBENCH, *words, f"tracking.experiment=e{next(_numbers)}", folder=folder)[0]


def stock_hydra(folder):
    """The peer's cost a trial is the slope from 40 to 200 trials, which leaves out its start."""
    command(*STOCK, folder=folder)
    few = command(*STOCK, "-m", *GRID, BUDGETS, "lr=1e-6", folder=folder)[0]
    many = command(*STOCK, "-m", *GRID, BUDGETS, "lr=1e-6,1e-5,1e-3,0.1,1", folder=folder)[0]
    ours = np.median(
        [
            fresh(*LARGE, f"tracking.uri=sqlite:///{n}.db", "out=large", folder=folder)
            for n in range(3)
        ]
    )
    with closing(sqlite3.connect(folder / "stock.db")) as store:
        values = (
            "SELECT group_concat(p.value), m.value FROM params p JOIN latest_metrics m USING "
            "(run_uuid) GROUP BY run_uuid"
        )
        theirs = [loss for params, loss in store.execute(values) if "1e-06" in params]
    results = pd.read_parquet(folder / "large/results.parquet")
    expected = results.final_loss[results.lr == 1e-6].to_numpy()
    assert len(results) == 10_000 and all(
        np.isclose(expected, loss, rtol=1e-9).any() for loss in theirs
    )
    each = (many - few) / 160
    return Result(
        "10,000 trials into SQLite",
        "stock Hydra multirun, log_batch",
        ours,
        10_000 * each,
        f"peer: {each:.3f} s a trial, extrapolated",
    )


def benchopt(folder):
    shutil.copytree(PEERS / "benchopt", folder / "benchmark")
    words = (
        Path(GDBENCH).with_name("benchopt"),
        "run",
        "benchmark",
        "-n",
        10,
        "--no-cache",
        "--no-display",
    )
    times = []
    for _ in range(4):
        shutil.rmtree(folder / "benchmark/outputs", ignore_errors=True)
        times.append(command(*words, folder=folder, PYTHONPATH=str(PEERS))[0])
    ours = np.median([fresh(*SMALL, "out=small", folder=folder) for _ in range(6)][1:])
    theirs = pd.read_parquet(next((folder / "benchmark/outputs").glob("*.parquet")))
    expected = pd.read_parquet(folder / "small/results.parquet").final_loss.to_numpy()
    smallest = theirs[
        (theirs.stop_val == 10)
        & theirs.solver_name.map(lambda name: bool(re.search("lr=1e-06", name)))
    ]
    assert len(smallest) == 8 and all(
        np.isclose(expected, loss, rtol=1e-9).any() for loss in smallest.objective_value
    )
    assert list((folder / "benchmark/outputs").glob("*.html"))
    return Result(
        "96 trials, existing store",
        "benchopt with its HTML report",
        ours,
        np.median(times[1:]),
    )


def server(folder):
    sys.path.append(str(PEERS.parents[1] / "tests"))
    from servers import mlflow_server

    def server_seconds():
        return sum(
            sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True)
        )

    with mlflow_server(folder) as address:
        fresh(*SMALL, f"tracking.uri={address}", "out=served", folder=folder)
        before = server_seconds()
        ours = fresh(*SMALL, f"tracking.uri={address}", folder=folder)
        busy = server_seconds() - before
        theirs = command(
            sys.executable, PEERS / "in_turn.py", address, "served/results.parquet", folder=folder
        )[0]
    note = f"the server used {busy:.1f} s of CPU; the peer computes nothing"
    return Result("96 trials to a tracking server", "one client in turn", ours, theirs, note)


def start_up(folder):
    for work, words, status in (("--help", ["--help"], 0), ("a typo", ["optimiser=adam"], 2)):
        ours = command_time(GDBENCH, *words, folder=folder, status=status, repeats=7)
        theirs = command_time(*STOCK, *words, folder=folder, status=min(status, 1), repeats=7)
        yield Result(work, "a bare Hydra application", ours, theirs)


def results():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, dataset in {"line": generated.line(1), "diabetes": bundled.diabetes()}.items():
            np.savez(folder / file, x=dataset.x, y=dataset.y)
        fresh(*SMALL, folder=folder)
        yield from (compare(folder) for compare in (stock_hydra, benchopt, server))
        yield from start_up(folder)
