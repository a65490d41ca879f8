"""Runs that other programs logged get the verdicts and the rate that their curves call for."""

import hashlib
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import servers
from helpers import ROOT, client_of

from gdbench import InputError
from gdbench.logs import params
from gdbench.logs.curve import curve_of
from gdbench.logs.files import Files
from gdbench.logs.losses import loss_names
from gdbench.logs.rows import Choices, read_rows
from gdbench.results.logged import LoggedRun, Points, RunStatus

RATES = (0.001, 0.01, 0.1, 3.0)


def descent(lr, steps=200, seed=0):
    """Noisy descent on w²/2 + 1 in float32, which is stable for rates below 2."""
    generator, w, losses = np.random.default_rng(seed), np.float32(5), []
    with np.errstate(all="ignore"):
        for _ in range(steps):
            losses.append(float(w * w / 2 + 1) * generator.lognormal(0, 0.02))
            w -= np.float32(lr) * w
    return np.array(losses)


def curve(steps, values):
    return curve_of(Points(np.array(steps), np.array(values, float)))


@pytest.mark.parametrize("seed", range(20))
def test_restarts_leave_the_curve_that_the_run_ended_up_following(seed):
    generator, truth = np.random.default_rng(seed), descent(0.02, 300, seed)
    steps, values, start = [], [], 0
    for checkpoint in sorted(generator.choice(range(0, 280, 20), 3)):
        crash = checkpoint + generator.integers(8, 20)
        steps += range(start, crash)
        values += [*truth[start:checkpoint], *(1.01 * truth[checkpoint:crash])]
        start = checkpoint
    found = curve([*steps, *range(start, 300)], [*values, *truth[start:]])
    assert found.restarted and not found.lost_nan
    np.testing.assert_array_equal(found.steps, range(300))
    np.testing.assert_array_equal(found.values, truth)


def test_steps_that_are_missing_shuffled_or_counted_by_epoch():
    losses, order = descent(0.01), np.random.default_rng(0).permutation(200)
    for found in (
        curve([0] * 200, losses),
        curve(list(range(40)) * 5, losses),
        curve(order, losses[order]),
        curve(np.repeat(range(200), 2), np.repeat(losses, 2)),
    ):
        assert not found.restarted
        np.testing.assert_array_equal(found.steps, range(200))
        np.testing.assert_array_equal(found.values, losses)


def test_a_nan_before_a_restart_is_remembered():
    found = curve([0, 1, 2, 3, 2, 3], [4, 3, 2, np.nan, 2, 1])
    assert found.values.tolist() == [4, 3, 2, 1] and found.lost_nan


def test_a_loss_that_hides_nan_is_not_the_best():
    losses, norms = descent(0.01, 40), np.ones(40)
    losses[30:], norms[30:] = 0, np.nan
    table = pd.DataFrame({"step": range(40), "loss": losses, "grad_norm": norms})
    table.to_csv("t.csv", index=False, na_rep="nan")
    (row,) = read_rows(Files([Path("t.csv")]), "t", Choices()).rows
    assert (row["outcome"], row["non_finite_step"]) == ("non_finite", 30)
    assert row["best_loss"] > 1


def runs_with(*each, metrics=("loss",)):
    return [
        LoggedRun(str(i), str(i), RunStatus.FINISHED, params.flattened(own), frozenset(metrics), 1)
        for i, own in enumerate(each)
    ]


@pytest.mark.parametrize(
    "metrics",
    [
        ("train_loss", "val_loss", "loss"),
        ("train/loss", "test/loss", "train/aux_loss"),
        ("Loss/train", "Loss/val"),
        ("train_loss_step", "train_loss_epoch"),
        ("ce_loss", "val_ce_loss", "accuracy"),
    ],
)
def test_the_training_loss_is_found(metrics):
    assert loss_names(runs_with({}, metrics=metrics), None)[0] == metrics[0]


@pytest.mark.parametrize("metrics", [("g_loss", "d_loss"), ("accuracy", "mse")])
def test_a_doubtful_loss_is_asked_for(metrics):
    with pytest.raises(InputError, match=f"--metric.\n.*{metrics[0]}"):
        loss_names(runs_with({}, metrics=metrics), None)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda lr: {"optimizer.lr": lr, "lr_scheduler_type": "linear"},
        lambda lr: {"learning_rate": lr, "min_lr": lr / 10, "warmup_lr": lr / 100},
        lambda lr: {"optimizer": str({"name": "adam", "lr": lr})},
        lambda lr: {"model/optimizer/lr": lr, "lr": lr, "backbone_lr": 1e-5},
        lambda lr: {"lr" if lr < 0.05 else "learningRate": lr},
    ],
)
def test_the_rate_is_found_and_nothing_else_varies(spelled):
    runs = runs_with(*map(spelled, RATES))
    rates = params.find_rates(None, runs, None)
    assert rates.values == list(RATES)
    assert params.grouping_params(runs, rates, [], None) == []


def test_two_swept_rates_are_asked_about():
    runs = runs_with(*({"head_lr": a, "body_lr": b} for a in RATES for b in (1e-5, 1e-4)))
    with pytest.raises(InputError, match=r"body_lr, head_lr\. Name it with --lr"):
        params.find_rates(None, runs, None)
    rates = params.find_rates(None, runs, "head_lr")
    assert params.grouping_params(runs, rates, [], None) == ["body_lr"]


def test_grouping_ignores_seeds_and_bookkeeping_and_asks_about_a_random_search():
    grid = [(lr, size, seed) for lr in RATES for size in (8, 32) for seed in (0, 1)]
    runs = runs_with(
        *(
            {"lr": lr, "batch": size, "seed": seed, "output_dir": f"{lr}", "label": f"a{i}"}
            for i, (lr, size, seed) in enumerate(grid)
        )
    )
    assert params.grouping_params(runs, params.find_rates(None, runs, None), [], None) == ["batch"]
    runs = runs_with(*({"lr": lr, "decay": i / 7} for i, lr in enumerate(RATES)))
    rates = params.find_rates(None, runs, None)
    with pytest.raises(InputError, match=r"decay.*--by none"):
        params.grouping_params(runs, rates, [], None)
    assert params.grouping_params(runs, rates, [], []) == []


def long_table():
    parts = (pd.DataFrame({"lr": lr, "step": range(200), "loss": descent(lr)}) for lr in RATES)
    return pd.concat(parts, ignore_index=True)


def write_json_lines(table):
    for lr, part in table.groupby("lr"):
        lines = map(json.dumps, part[["step", "loss"]].to_dict("records"))
        Path(f"t_lr={lr}.jsonl").write_text("\n".join(lines) + '\n{"step": 200, "lo')


SAVED = {
    "pandas": lambda table: table.to_csv("t.csv", index=False),
    "index": lambda table: table.to_csv("t.csv"),
    "nan": lambda table: table.to_csv("t.csv", index=False, na_rep="nan"),
    "semicolons": lambda table: table.to_csv("t.csv", index=False, sep=";", decimal=","),
    "by step": lambda table: table.sort_values(["step", "lr"]).to_csv("t.csv", index=False),
    "named": lambda table: table.assign(run="r" + table.lr.astype(str)).to_csv(
        "t.csv", index=False
    ),
    "spaces": lambda table: Path("t.csv").write_text(
        table.to_csv(index=False).replace(",7,", " ,7,")
    ),
    "parquet": lambda table: table.to_parquet("t.parquet"),
    "json lines": write_json_lines,
    "no header": lambda table: [
        part[["step", "loss"]].to_csv(f"t_lr{lr}.txt", sep="\t", index=False, header=False)
        for lr, part in table.groupby("lr")
    ],
}


@pytest.mark.parametrize("way", SAVED)
def test_plain_tables(way):
    SAVED[way](long_table())
    log = Files(sorted(Path().glob("t*")))
    rows = read_rows(log, "t", Choices()).rows
    assert [(row["lr"], row["stable"]) for row in rows] == [(lr, lr < 2) for lr in RATES]
    assert rows[-1]["outcome"] == "non_finite"
    for row in rows:
        np.testing.assert_allclose(log.points(row["run_id"], "loss").values, descent(row["lr"]))


def test_a_schedule_is_one_run_and_gaps_are_not_nan():
    table = pd.DataFrame({"step": range(200), "lr": np.repeat([0.1, 0.01], 100)})
    table["loss"] = np.where(table.step % 7 == 0, descent(0.05), np.nan)
    table.to_csv("t.csv", index=False)
    (row,) = read_rows(Files([Path("t.csv")]), "t", Choices()).rows
    assert (row["lr"], row["stable"], row["logged_steps"]) == (0.1, True, 196)


def test_a_line_that_a_crash_cut_off_is_not_a_restart_or_a_nan():
    whole = pd.DataFrame({"step": range(200), "loss": descent(0.01)}).to_csv(index=False)
    for rest in "20", "200,":
        Path("t.csv").write_text(whole + rest)
        (row,) = read_rows(Files([Path("t.csv")]), "t", Choices()).rows
        assert (row["stable"], row["logged_steps"]) == (True, 199)


def test_runs_of_one_name_stay_apart_and_a_still_metric_is_no_setting():
    table = long_table().assign(name=np.repeat(["a", "a", "b", "b"], 200))
    table["accuracy"] = np.where(table.lr > 1, 0.1, table.step / 200)
    table.to_csv("t.csv", index=False)
    found = read_rows(Files([Path("t.csv")]), "t", Choices())
    assert [row["lr"] for row in found.rows] == list(RATES) and found.by == ["name"]
    assert len({row["run_id"] for row in found.rows}) == 4


def test_runs_that_share_a_name_are_told_apart():
    for name in "a.csv", "b.csv":
        long_table().to_csv(name, index=False)
    rows = read_rows(Files([Path("a.csv"), Path("b.csv")]), "t", Choices()).rows
    assert len({row["run_name"] for row in rows}) == 8
    assert [row["seed"] for row in rows] == [0] * 4 + [1] * 4


def test_a_log_takes_its_params_from_its_hydra_job():
    for job, (name, lr) in enumerate([("SGD", 0.01), ("SGD", 3), ("Adam", 0.1)]):
        logs = Path(f"multirun/{job}/lightning_logs/version_0")
        logs.mkdir(parents=True)
        table = pd.DataFrame({"step": range(200), "train_loss": descent(lr)})
        table.to_csv(logs / "metrics.csv", index=False, na_rep="nan")
        (logs / "hparams.yaml").write_text("shape: !!python/tuple [1, 2]")
        Path(f"multirun/{job}/.hydra").mkdir()
        config = f"optimizer:\n  _target_: torch.optim.{name}\n  lr: {lr}"
        Path(f"multirun/{job}/.hydra/config.yaml").write_text(config)
    rows = read_rows(Files([Path("multirun")]), "t", Choices()).rows
    found = [(row["optimizer"], row["lr"], row["stable"]) for row in rows]
    assert found == [("SGD", 0.01, True), ("SGD", 3, False), ("Adam", 0.1, True)]


def test_the_command_on_a_table(cli):
    long_table().to_csv("t.csv", index=False)
    ran = cli("judge", "t.csv")
    assert "Use lr=0.1:" in ran.text
    assert ran.summary[["largest_stable_lr", "recommended_lr"]].values.tolist() == [[0.1, 0.1]]
    assert sorted(path.name for path in Path().iterdir()) == ["outputs", "t.csv"]


def test_logs_without_a_rate_get_their_verdicts(cli):
    for name, lr, steps in ("good", 0.1, 200), ("bad", 3, 200), ("short", 0.1, 30):
        pd.DataFrame({"step": range(steps), "loss": descent(lr, steps)}).to_csv(f"{name}.csv")
    ran = cli("judge", "good.csv", "bad.csv", "short.csv")
    assert ran.results.stable.tolist() == [True, False, True]
    assert "No learning rate was found" in ran.text and "Cut short: 1 run (short.csv)" in ran.text


@pytest.mark.parametrize(
    ("content", "words", "cause"),
    [
        ("", ["absent.csv"], "no file absent.csv"),
        ("", ["absent"], "no MLflow store"),
        ("", ["t.csv"], "t.csv"),
        ("step,loss\n", ["t.csv"], "t.csv"),
        ("step,loss\n1,2\n", ["t.csv"], "no curve"),
        ("step,loss\n1,2\n2,1\n", ["t.csv", "--tag"], "--tag"),
        ("step,loss\n1,2\n2,1\n", ["t.csv", "--metric", "los"], "Did you mean 'loss'"),
        ("step,loss\n1,2\n2,1\n", ["t.csv", "lr=1"], "Unknown setting"),
        ('{"log_history": [', ["t.json"], "t.json"),
        ('{"a": 1}', ["t.json"], "neither"),
    ],
)
def test_refusals(cli, content, words, cause):
    for name in "t.csv", "t.json":
        Path(name).write_text(content)
    assert cause in cli("judge", *words, status=2).text
    assert not Path("mlflow.db").exists() and not Path("outputs").exists()


def log_sweep(client):
    """Returns each run's id under its name. `adam` is stable up to 0.1, and `sgd` to 0.01."""
    from mlflow.entities import Metric, Param

    experiment, ids = client.create_experiment("mine", str(Path("artifacts").absolute())), {}

    def log(name, optimizer, lr, losses, status="FINISHED", steps=None):
        ids[name] = client.create_run(experiment, 1000, run_name=name).info.run_id
        points = zip(steps or range(len(losses)), losses, strict=True)
        metrics = [Metric("train/loss", v, 1000 + i, step) for i, (step, v) in enumerate(points)]
        settings = {"optimizer.name": optimizer, "optimizer.lr": lr, "epochs": 1, "out_dir": name}
        client.log_batch(ids[name], metrics, [Param(k, str(v)) for k, v in settings.items()])
        if status != "RUNNING":
            client.set_terminated(ids[name], status, 3500)

    for optimizer, factor in ("adam", 0.5), ("sgd", 0.2):
        for lr in 0.001, 0.01, 0.1, 1:
            effective = 3 if lr == 1 or (optimizer, lr) == ("sgd", 0.1) else factor * lr
            log(f"{optimizer} {lr}", optimizer, lr, descent(effective, 100))
    resumed = [*descent(0.002, 60), np.nan, *descent(0.002, 100)[50:]]
    log("resumed", "adam", 0.003, resumed, steps=[*range(61), *range(50, 100)])
    log("failed", "adam", 0.02, descent(0.01, 40), "FAILED")
    log("never began", "adam", 0.03, [], "FAILED")
    log("running", "adam", 0.3, descent(0.5, 40) / 2, "RUNNING")
    log("deleted", "adam", 0.01, descent(3, 100))
    client.delete_run(ids.pop("deleted"))
    return ids


def check_sweep(ran, ids):
    results = ran.results.set_index("run_name")
    assert results.run_id.to_dict() == ids
    blown = ["adam 1", "sgd 0.1", "sgd 1"]
    assert sorted(results.index[results.outcome == "non_finite"]) == blown
    assert sorted(results.index[~results.stable]) == sorted([*blown, "failed", "never began"])
    assert results.non_finite_step["sgd 1"] == np.argmin(np.isfinite(descent(3)))
    assert results.outcome["failed"] == "error" and results.run_status["running"] == "running"
    assert results.wall_time_s["adam 0.1"] == 2.5
    summary = ran.summary.set_index("optimizer")
    assert summary.largest_stable_lr.to_dict() == {"adam": 0.1, "sgd": 0.01}
    for fact in "Use adam at lr=0.1:", "Still running: 1 run", "before a restart: 1 run (resumed)":
        assert fact in ran.text
        assert fact in (ran.folder / "report.md").read_text("utf-8")


def check_store(cli, uri):
    client = client_of(uri)
    ids = log_sweep(client)
    check_sweep(cli("judge", "mine", f"tracking.uri={uri}"), ids)
    assert not any("gdbench" in key for key in client.get_run(ids["sgd 1"]).data.tags)
    for _ in range(2):
        cli("judge", "mine", f"tracking.uri={uri}", "--tag")
    experiment = client.get_experiment_by_name("mine").experiment_id
    tagged = client.search_runs([experiment], "tags.`gdbench.outcome` = 'non_finite'")
    assert sorted(run.info.run_name for run in tagged) == ["adam 1", "sgd 0.1", "sgd 1"]
    assert "Did you mean 'mine'" in cli("judge", "mien", f"tracking.uri={uri}", status=2).text
    return ids


@pytest.mark.slow
def test_sqlite_is_left_as_it_was_even_if_another_mlflow_made_it(cli):
    ids = check_store(cli, "sqlite:///mlflow.db")
    with closing(sqlite3.connect("mlflow.db")) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'older'")
    before = hashlib.sha256(Path("mlflow.db").read_bytes()).digest()
    check_sweep(cli("judge", "mine"), ids)
    assert hashlib.sha256(Path("mlflow.db").read_bytes()).digest() == before


@pytest.mark.slow
def test_postgres(cli):
    with servers.postgres() as new_database:
        check_store(cli, new_database("logs"))
    for path in Path("outputs").glob("*/*"):
        assert servers.PASSWORD.encode() not in path.read_bytes()


@pytest.mark.slow
def test_a_server(cli, tmp_path):
    with servers.mlflow_server(tmp_path) as address:
        check_store(cli, address)


@pytest.mark.slow
def test_a_sweep_of_gdbench_keeps_its_overflows(cli):
    own = cli("lr=0.001,0.01,1", "iterations=300").results.set_index("run_id")
    judged = cli("judge", "gdbench").results.set_index("run_id").loc[own.index]
    assert judged.stable.tolist() == own.stable.tolist() == [True, True, False]
    assert judged.outcome.iloc[-1] == "non_finite"


def regression():
    import torch

    torch.manual_seed(0)
    x = torch.randn(320, 4)
    return torch.nn.Linear(4, 1), x, x.sum(1, keepdim=True) + 0.1 * torch.randn(320, 1)


@pytest.mark.slow
def test_lightning(cli):
    lightning = pytest.importorskip("lightning")
    import torch

    class Model(lightning.LightningModule):
        def __init__(self, lr):
            super().__init__()
            self.save_hyperparameters()
            self.layer = regression()[0]

        def training_step(self, batch):
            loss = torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])
            self.log("train_loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log("val_loss", torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.hparams.lr)

    batches = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*regression()[1:]), 16)
    for lr in 0.002, 0.02, 20:
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=5,
            logger=lightning.pytorch.loggers.CSVLogger("."),
            log_every_n_steps=2,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(Model(lr), batches, batches)
    ran = cli("judge", "lightning_logs")
    assert ran.results[["lr", "stable"]].values.tolist() == [
        [0.002, True],
        [0.02, True],
        [20, False],
    ]
    assert ran.results.outcome[2] == "non_finite"
    assert "loss from train_loss_step" in ran.text and "Use lr=0.02:" in ran.text


@pytest.mark.slow
def test_a_trainer_that_hides_its_nan(cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    transformers = pytest.importorskip("transformers")
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = regression()[0]

        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}

    rows = [{"x": x, "labels": y} for x, y in zip(*regression()[1:], strict=True)]
    for name, lr in ("a", 0.002), ("b", 0.02), ("c", 1e20):
        arguments = transformers.TrainingArguments(
            f"runs/{name}",
            learning_rate=lr,
            optim="sgd",
            lr_scheduler_type="constant",
            max_steps=200,
            logging_steps=5,
            save_steps=100,
            report_to="none",
            use_cpu=True,
            disable_tqdm=True,
        )
        transformers.Trainer(Model(), arguments, train_dataset=rows).train()
    state = json.loads(Path("runs/c/checkpoint-200/trainer_state.json").read_text())
    assert np.isfinite([entry["loss"] for entry in state["log_history"][1:]]).all()
    shutil.copytree("runs/a/checkpoint-100", "runs/d/checkpoint-100")
    ran = cli("judge", "runs")
    results = ran.results.set_index("run_name")
    assert results.lr.tolist() == [0.002, 0.02, 1e20, 0.002]
    assert results.stable.tolist() == [True, True, False, True]
    assert results.outcome["runs/c"] == "non_finite"
    assert results.run_status.tolist() == ["finished"] * 3 + ["unfinished"]
    assert "Use lr=0.02:" in ran.text


@pytest.mark.slow
def test_the_hydra_example_goes_from_a_sweep_to_a_report(cli, monkeypatch):
    shutil.copytree(ROOT / "examples" / "hydra_app", "app")
    monkeypatch.chdir("app")
    sweep, judge = map(shlex.split, Path("train.py").read_text().splitlines()[3:5])
    subprocess.run([sys.executable, *sweep[1:]], check=True, capture_output=True, env=os.environ)
    ran = cli(*judge[1:])
    outcomes = ran.results.set_index(["optimizer", "lr"]).outcome
    assert len(outcomes) == 12 and outcomes["SGD", 1] == "non_finite"
    assert "Use Adam at lr=" in ran.text and (ran.folder / "report.html").is_file()
