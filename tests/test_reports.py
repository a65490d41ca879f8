"""The files that a sweep leaves, and the experiments."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT

import gdbench
from gdbench import words
from gdbench.report.summary import Summary
from gdbench.results import table

FILES = {
    "results.parquet",
    "results.csv",
    "summary.csv",
    "report.html",
    "report.md",
    "config.yaml",
    "sweep.json",
}


def test_the_files_and_their_columns(cli):
    ran = cli("optimizer=gd,sgd", "lr=0.001,0.01,0.1", "iterations=100,1000", "seed=0,1")
    assert {path.name for path in ran.folder.iterdir()} == FILES
    assert len(ran.results) == len(pd.read_csv(ran.folder / "results.csv")) == 6 + 12
    assert yaml.safe_load((ran.folder / "config.yaml").read_text())["lr"] == [0.001, 0.01, 0.1]
    summary = ran.summary
    assert summary[["optimizer", "iterations", "seeds"]].to_numpy().tolist() == [
        ["gd", 100, 1],
        ["gd", 1000, 1],
        ["sgd", 100, 2],
        ["sgd", 1000, 2],
    ]
    gd = summary.iloc[1]
    assert (gd.largest_stable_lr, gd.smallest_unstable_lr, gd.fastest_lr, gd.recommended_lr) == (
        0.01,
        0.1,
        0.01,
        0.01,
    )


def test_the_table_survives_parquet():
    found = gdbench.sweep(optimizer=["gd", "sgd", "adam"], lr=[0.01, 1], clip=[None, 1], out="o")
    pd.testing.assert_frame_equal(table.read_parquet(Path("o/results.parquet")), found)


def test_every_swept_setting_has_its_own_rows():
    found = gdbench.sweep(
        optimizer=["gd", "adam"], lr=[0.01, 0.02], l2=[0, 1], **{"optimizer.beta1": [0.8, 0.9]}
    )
    summary = Summary(found, {})
    assert set(summary.axes) == {"dataset", "optimizer", "l2", "optimizer.beta1"}
    assert len(summary.groups) == 6


def test_stable_rates_may_form_several_intervals():
    found = gdbench.sweep(optimizer="adam", lr=[1, 2, 3, 4, 5, 6])
    found["stable"] = [True, True, False, True, True, False]
    (row,) = Summary(found, {}).frame().itertuples()
    assert (row.largest_stable_lr, row.smallest_unstable_lr, row.stable_rates) == (
        2,
        3,
        "1 to 2; 4 to 5",
    )
    assert row.recommended_lr == 1


def test_a_rate_is_stable_only_if_every_seed_is():
    found = gdbench.sweep(optimizer="sgd", lr=[1e-4, 1e-3], seed=[0, 1])
    found.loc[(found.lr == 1e-3) & (found.seed == 1), "stable"] = False
    (row,) = Summary(found, {}).frame().itertuples()
    assert (row.largest_stable_lr, row.stable_share) == (1e-4, 0.75)


def test_warnings(cli):
    assert "end of the grid for gd on line: try larger" in cli("lr=0.001,0.002").text
    assert (
        "No rate was stable"
        in cli("problem=" + str(ROOT / "examples/rosenbrock.py"), "lr=1,2").text
    )


def test_users_text_stays_text(cli):
    names = ["<script>alert(1)</script>", "[a](http://b)|c\x1b[31m", "=1+1"]
    pd.DataFrame([[100, 1, 2], [300, 5, 1], [200, 2, 7], [700, 3, 3]], columns=names).to_csv(
        "=cmd.csv", index=False
    )
    ran = cli("--data", "=cmd.csv")
    assert "\x1b" not in ran.out and "<script>alert" in ran.out
    assert "<script>alert" not in (ran.folder / "report.html").read_text("utf-8")
    markdown = (ran.folder / "report.md").read_text("utf-8")
    assert "<script>" not in markdown and "[a](" not in markdown
    for name in ("results.csv", "summary.csv"):
        with (ran.folder / name).open() as stream:
            assert not any(cell.startswith("=") for row in csv.reader(stream) for cell in row)
    assert ran.results["dataset.target"][0] == "=1+1"


def test_the_fit_is_given_in_the_original_units(cli):
    ran = cli("scale=standard", "lr=0.4")
    markdown = (ran.folder / "report.md").read_text()
    assert "The fit of gd at lr=0.4, in the original units: x 3, intercept 1." in markdown
    assert "| line | gd | 0.4 |" in markdown


def test_out_never_overwrites(cli):
    cli("lr=0.01", "out=o")
    first = Path("o/results.csv").read_text()
    Path("o/notes.txt").write_text("mine")
    cli("lr=0.02", "out=o")
    assert Path("o/earlier/1/results.csv").read_text() == first
    assert Path("o/notes.txt").read_text() == "mine"
    Path("theirs").mkdir()
    Path("theirs/results.csv").write_text("theirs")
    assert "would overwrite" in cli("out=theirs", status=2).err
    assert "not a folder" in cli("out=theirs/results.csv/x", status=2).err


def run_experiment(name, **settings):
    found = gdbench.sweep(experiment=name, out="out", **settings)
    return found, pd.read_csv("out/summary.csv"), json.loads(Path("out/sweep.json").read_text())


def test_every_experiment_is_tested_and_states_its_question():
    for path in (ROOT / "experiments").glob("*.yaml"):
        assert "?" in yaml.safe_load(path.read_text())["question"]
        assert f"test_{path.stem}" in globals()


def test_showcase(cli):
    assert set(cli().summary.dataset) == {"line", "diabetes"}


def test_learning_rate():
    found = run_experiment("learning_rate")[0].set_index(["dataset.x_scale", "lr"])
    assert found.outcome[1, 0.01] == "converged" and found.steps_to_tol[1, 0.01] < 2000
    assert found.outcome[10, 0.01] == found.outcome[1, 0.1] == "non_finite"


def test_adagrad_vs_gd():
    found, _, record = run_experiment("adagrad_vs_gd")
    found = found.set_index(["optimizer", "lr", "iterations"])
    assert found.outcome["gd", 0.001, 1000] == found.outcome["adagrad", 1, 500] == "converged"
    assert found.outcome["gd", 0.1, 1000] == "non_finite"
    (picture,) = record["pictures"]
    path = picture["paths"][0]
    assert [path["steps"][mark] for mark in path["marks"]] == [100, 200, 400, 1000]
    assert (path["x"][path["marks"][0]], path["y"][path["marks"][0]]) == pytest.approx(
        (3.046041, 0.711293)
    )
    assert picture["optimum"] == pytest.approx([3, 1])


def test_batch_size():
    found, summary, _ = run_experiment("batch_size", lr=[0.001, 0.03, 0.6], epochs=20)
    assert set(found.timing) == {"solo"} and set(found["dataset.rows"]) == {100_000}
    passes = summary.set_index("optimizer").fastest_epochs
    assert passes["sgd"] < passes["gd"] > passes["minibatch"]


def test_optimizers():
    _, summary, _ = run_experiment("optimizers", iterations=10)
    assert len(summary) == 17 * 3 * 2 and summary.largest_stable_lr.notna().all()


def test_momentum_map():
    summary = run_experiment("momentum_map")[1]
    assert (summary.largest_stable_lr < summary.lr_limit).all()
    assert (summary.smallest_unstable_lr / summary.lr_limit).between(0.98, 1.05).all()


def test_conditioning():
    steps = (
        run_experiment("conditioning")[1]
        .set_index(["optimizer", "dataset.condition"])
        .fastest_steps
    )
    assert (
        steps["gd", 10_000] > 20 * steps["gd", 100]
        and steps["momentum", 10_000] < steps["gd", 10_000] / 10
    )


def test_precision():
    found, summary, _ = run_experiment("precision")
    assert (summary.groupby("optimizer").largest_stable_lr.nunique() == 1).all()
    steps = found.pivot_table("nan_step", ["optimizer", "lr"], "dtype").dropna()
    assert np.median(steps.float64 / steps.float32) == pytest.approx(8, rel=0.1)


def test_warmup_and_clipping():
    summary = run_experiment("warmup_and_clipping")[1].fillna({"clip": 0})
    edges = summary.set_index(["schedule.warmup", "clip"]).largest_stable_lr
    assert edges[100, 0] > edges[0, 0] < edges[0, 100]


def test_rounding_error_does_not_change_how_a_number_reads():
    assert len({words.number(284.5 * (1 + error)) for error in (-3e-16, 0, 3e-16)}) == 1
