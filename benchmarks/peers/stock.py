"""A stock Hydra application that records each job with MLflow's `log_batch`."""

import functools
import itertools
import time

import hydra
from hydra.core.config_store import ConfigStore

DEFAULTS = {
    "dataset": "line",
    "optimizer": "gd",
    "lr": 0.01,
    "iterations": 1000,
    "uri": "sqlite:///stock.db",
}
ConfigStore.instance().store("config", DEFAULTS)


@functools.cache
def connect(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return client, client.create_experiment(f"stock {time.time()}")


@hydra.main(None, "config", version_base=None)
def main(config):
    import numpy as np
    from descent import load, steps
    from mlflow.entities import Metric, Param

    with np.errstate(all="ignore"):
        walk = steps(*load(config.dataset), config.optimizer, config.lr)
        losses = [loss for _, loss in itertools.islice(walk, config.iterations + 1)]
    client, experiment = connect(config.uri)
    run_id, now = client.create_run(experiment).info.run_id, int(time.time() * 1000)
    # As many points as gdbench records.
    points = [0, *np.unique(np.geomspace(1, config.iterations, 28).round().astype(int)).tolist()]
    metrics = [
        Metric("loss", losses[step], now, step) for step in points if np.isfinite(losses[step])
    ]
    client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in config.items()])
    client.set_terminated(run_id)


if __name__ == "__main__":
    main()
