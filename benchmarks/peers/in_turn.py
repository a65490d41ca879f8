"""One MLflow client that writes a finished sweep's runs in turn: in_turn.py URI RESULTS."""

import sys
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from gdbench.results import table
from gdbench.tracking.runs import trial_run

client = MlflowClient(sys.argv[1])
experiment = client.create_experiment(f"in turn {time.time()}")
for row in table.to_rows(table.read_parquet(Path(sys.argv[2]))):
    run, now = trial_run(row, "peer"), int(time.time() * 1000)
    run_id = client.create_run(experiment, now, run.tags, run.name).info.run_id
    metrics = [Metric(key, value, now, 0) for key, value in run.metrics.items()]
    metrics += [
        Metric(key, value, now, step) for key, curve in run.curves.items() for step, value in curve
    ]
    client.log_batch(run_id, metrics, [Param(*item) for item in run.params.items()])
    client.set_terminated(run_id)
