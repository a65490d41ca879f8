import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

from gdbench.cli.main import run

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
for name in ("TRACKING_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID", "WORKSPACE"):
    os.environ.pop(f"MLFLOW_{name}", None)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        """Both streams, with line wrapping undone."""
        return " ".join((self.out + self.err).split())

    @property
    def folder(self):
        (line,) = (line for line in self.out.splitlines() if line.startswith("Report: "))
        return Path(line.removeprefix("Report: ")).parent

    @property
    def results(self):
        return pd.read_parquet(self.folder / "results.parquet")

    @property
    def summary(self):
        return pd.read_csv(self.folder / "summary.csv")


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and checks its exit status."""

    def call(*words, status=0):
        ran = Ran(run(list(map(str, words))), *capsys.readouterr())
        assert ran.status == status, ran.out + ran.err
        return ran

    return call
