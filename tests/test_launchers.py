"""Hydra's launchers, with real workers and a real one-node Slurm."""

from pathlib import Path

import pandas as pd
import pytest
import servers
from helpers import ROOT, assert_same_results, finish, process, runs_in, wait_for

import gdbench
from gdbench.engines.blocks import make_blocks
from gdbench.plan.outline import outline
from gdbench.plan.overrides import parse
from gdbench.plan.planner import Planner
from gdbench.session.launch import balance

SWEEP = (
    "dataset=line,breast_cancer",
    "optimizer=gd,sgd,adam",
    "lr=logspace(1e-5,1,20)",
    "iterations=100,1000",
)
# The rate 0.3 moves the weight to 0.4 in its first step, and there the worker does as it is told.
PROBLEM = """
import os, pathlib, time, gdbench, helper
def f(w):
    if abs(w[0] - 0.4) < 1e-9 and len(w) == 1:
        {}
    return helper.square(w), 2 * w
problem = gdbench.Function(f, [1.0])
"""
LOST = "problem=code/p.py", "lr=0.01,0.02,0.3,0.04", "iterations=200", "shards=4", "out=o"


@pytest.fixture(scope="module", params=["joblib", "submitit_slurm"])
def launch(request):
    def on(environment):
        return lambda *words: process(*words, f"hydra/launcher={request.param}", env=environment)

    if request.param == "joblib":
        yield on(None)
    else:
        with servers.slurm() as environment:
            yield on(environment)


def write_problem(action):
    Path("code").mkdir()
    Path("code/helper.py").write_text("def square(w):\n    return w @ w\n")
    Path("code/p.py").write_text(PROBLEM.format(action))


def test_shards_are_balanced():
    trials = Planner(outline(parse(["+experiment=optimizers"]))).trials()
    loads = [sum(block.work for block in shard) for shard in balance(make_blocks(trials, 8), 8)]
    assert len(loads) == 8 and max(loads) < 1.1 * sum(loads) / 8


@pytest.mark.slow
def test_the_numbers_equal_a_local_runs(launch):
    finish(launch(*SWEEP, f"optimizer=gd,sgd,{ROOT}/examples/qhm.py", "shards=3", "out=o"))
    local = gdbench.sweep(
        dataset=["line", "breast_cancer"],
        optimizer=["gd", "sgd", f"{ROOT}/examples/qhm.py"],
        lr=list(parse(SWEEP).axes["lr"]),
        iterations=[100, 1000],
        out="local",
    )
    assert_same_results(
        pd.read_parquet("o/results.parquet"), pd.read_parquet("local/results.parquet")
    )
    assert len(runs_in()) == len(local) == 240


@pytest.mark.slow
def test_shards_are_recorded_as_they_finish_and_a_lost_one_runs_again(launch):
    write_problem("""if not os.path.exists("died"):
            while not os.path.exists("die"): time.sleep(0.1)
            pathlib.Path("died").touch(); os._exit(9)""")
    running = launch(*LOST)
    wait_for(
        lambda: (
            Path("mlflow.db").exists() and Path("mlflow.db").read_bytes().count(b'"outcome"') >= 3
        )
    )
    Path("die").touch()
    assert "A job was lost" in finish(running)
    assert pd.read_parquet("o/results.parquet").stable.all() and len(runs_in()) == 4


@pytest.mark.slow
def test_a_shard_that_always_kills_its_worker_costs_only_itself():
    write_problem("os._exit(9)")
    finish(process(*LOST, "hydra/launcher=joblib"), status=1)
    results = pd.read_parquet("o/results.parquet")
    assert (results.outcome == "error").tolist() == [False, False, True, False]
