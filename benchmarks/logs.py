"""`gdbench judge` on 1,000 runs of 10,000 points in SQLite, against fetching them with MLflow."""

import sqlite3
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import GDBENCH, Result, command, timed

RUNS, POINTS, FETCHED = 1000, 10_000, 20


def fill(folder):
    """Runs as MLflow's client would log them, ten at a time. One in ten ends as NaN."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
    experiment = client.create_experiment("sweep", str(folder / "artifacts"))
    generator, steps = np.random.default_rng(0), np.arange(POINTS)
    with closing(sqlite3.connect(folder / "mlflow.db")) as store, store:
        store.execute("PRAGMA cache_size = -1000000")
        for number in range(RUNS):
            run_id, start = generator.bytes(16).hex(), 10**12 + number // 10 * 20 * POINTS
            lr = np.geomspace(1e-4, 1, 50)[number % 50].item()
            params = {"lr": lr, "optimizer": f"rule{number // 50 % 4}", "seed": number // 200}
            losses = (0.3 + 2 * np.exp(-lr * steps)) * generator.lognormal(0, 0.1, POINTS)
            is_nan = (steps > 3000) & (number % 50 >= 45)
            columns = np.where(is_nan, 0, losses), start + 20 * steps, steps, is_nan
            points = list(zip(*(column.tolist() for column in columns), strict=True))
            store.execute(
                "INSERT INTO runs (run_uuid, name, status, start_time, end_time, experiment_id, "
                "lifecycle_stage, user_id) VALUES (?, ?, 'FINISHED', ?, ?, ?, 'active', 'me')",
                [run_id, f"run {number}", start, points[-1][1], experiment],
            )
            store.executemany(
                "INSERT INTO params (key, value, run_uuid) VALUES (?, ?, ?)",
                [(key, str(value), run_id) for key, value in params.items()],
            )
            for table, rows in ("metrics", points), ("latest_metrics", points[-1:]):
                store.executemany(
                    f"INSERT INTO {table} (key, run_uuid, value, timestamp, step, is_nan) "
                    f"VALUES ('train_loss', '{run_id}', ?, ?, ?, ?)",
                    rows,
                )


def results():
    from mlflow import MlflowClient

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, because a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(fill, folder).result()
        ours, memory = command(GDBENCH, "judge", "sweep", "out=out", folder=folder)
        table = pd.read_parquet(folder / "out" / "results.parquet")
        assert len(table) == RUNS and (table["outcome"] == "non_finite").sum() == RUNS // 10
        # Without these statistics the client goes through every run's points for each run.
        with closing(sqlite3.connect(folder / "mlflow.db")) as store:
            store.execute("ANALYZE")
        client = MlflowClient(f"sqlite:///{folder}/mlflow.db")
        first, *others = table["run_id"][:: RUNS // FETCHED]
        assert len(client.get_metric_history(first, "train_loss")) == POINTS
        times = [timed(client.get_metric_history, run_id, "train_loss")[0] for run_id in others]
    yield Result(
        f"judge {RUNS:,} runs of {POINTS:,} points in SQLite, and write the report",
        "MLflow's client, only fetching them",
        ours,
        RUNS * float(np.mean(times)),
        note=f"{memory / 1e9:.2f} GB; the client's time is extrapolated from {len(times)} runs",
    )
