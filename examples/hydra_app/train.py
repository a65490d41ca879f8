"""An ordinary Hydra app that logs to MLflow, and knows nothing of gdbench.

From this folder, sweep it and then judge its runs:
python train.py -m optimizer.name=SGD,Adam optimizer.lr=0.003,0.01,0.03,0.1,0.3,1
gdbench judge waves
"""

import os

import hydra
import mlflow
import torch
from omegaconf import DictConfig
from torch import nn


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def train(config: DictConfig) -> None:
    torch.manual_seed(config.seed)
    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1))
    make_optimizer = getattr(torch.optim, config.optimizer.name)
    optimizer = make_optimizer(model.parameters(), lr=config.optimizer.lr)

    mlflow.set_tracking_uri(os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db"))
    mlflow.set_experiment("waves")
    with mlflow.start_run(run_name=f"{config.optimizer.name} {config.optimizer.lr}"):
        mlflow.log_params(config)
        for step in range(config.steps):
            x = 6 * torch.rand(64, 1) - 3
            loss = nn.functional.mse_loss(model(x), torch.sin(2 * x))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 10 == 0:
                mlflow.log_metric("train/loss", loss.item(), step)


if __name__ == "__main__":
    train()
