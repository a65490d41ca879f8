"""From words to trials."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, one

import gdbench
from gdbench.cli import arguments
from gdbench.plan import spelling
from gdbench.plan.outline import advice_outline, outline
from gdbench.plan.overrides import parse
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request


def planned(*words):
    return Planner(outline(parse(words))).trials()


def values(key, *words):
    return [(trial.setup.columns | trial._asdict()).get(key) for trial in planned(*words)]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_the_product_of_the_axes():
    words = (
        "optimizer=gd,adagrad,adam",
        "lr=logspace(1e-4,1,25)",
        "iterations=100,1e3",
        "dataset=line,diabetes",
    )
    assert len({trial.id for trial in planned(*words)}) == 3 * 25 * 2 * 2


def test_sweep_syntax():
    assert values("lr", "lr=logspace(1e-3,1,4)") == [0.001, 0.01, 0.1, 1]
    assert values("lr", "lr=logspace(0.003,0.7,3)")[::2] == [0.003, 0.7]
    assert values("lr", "lr=5,logspace(0.1,1,2)") == [5, 0.1, 1]
    assert values("lr", "lr=range(0.1,0.4,0.1)") == [0.1, 0.2, 0.3]
    assert values("seed", "lr=1", "optimizer=sgd", "seed=range(3)") == [0, 1, 2]
    assert values("optimizer", "lr=1", "optimizer=glob(adam*,exclude=adamw)") == ["adam", "adamax"]
    assert values("init", "lr=1", "init=[3,1],zeros") == ["[3.0,1.0]", "zeros"]
    assert "pair" not in values("dataset", "lr=1", "dataset=glob(*)")


def test_a_key_applies_to_the_options_that_have_it():
    assert values("optimizer.beta1", "optimizer=gd,adam", "optimizer.beta1=0.8,0.9", "lr=1") == [
        None,
        0.8,
        0.9,
    ]


def test_settings_without_an_effect_make_no_new_trial():
    assert (
        len(planned("lr=1,1.0", "iterations=1e3,1000", "seed=0,1", "sampling=shuffle,replace")) == 1
    )
    assert len(planned("lr=1", "seed=0,1", "init=random")) == 2


def test_every_setting_with_an_effect_changes_the_id():
    base = "optimizer=adam", "lr=0.1", "batch_size=2"
    changes = (
        "lr=0.2 iterations=9 reduction=sum scale=standard intercept=false l2=1 init=random seed=1 "
        "batch_size=3 sampling=replace clip=1 dtype=float32 tol=1e-3 target_loss=1 validation=0.2 "
        "timing=solo schedule=cosine schedule.warmup=5 optimizer.eps=0 model=mlp dataset.x_scale=2"
    )
    ids = [
        planned(*base, *extra)[0].id for extra in [[], *([change] for change in changes.split())]
    ]
    assert len(set(ids)) == len(ids)


def test_interpolation_follows_the_axes():
    words = "+size=10,20", "iterations=${size}", "schedule.warmup=${iterations}", "lr=1,2"
    assert values("schedule.warmup", *words) == values("iterations", *words) == [10, 10, 20, 20]


def test_the_users_options_and_experiments_come_first():
    write("conf/optimizer/adam.yaml", "beta1: 0.5\n")
    write("conf/optimizer/heavy.yaml", "name: momentum\nmomentum: 0.99\n")
    write("conf/dataset/mine.yaml", "name: file\npath: t.csv\ntarget: a\n")
    write("t.csv", "a,b\n1,2\n3,5\n4,4\n")
    write(
        "experiments/own.yaml",
        "defaults:\n  - override /dataset: mine\nhydra:\n  sweeper:\n    params:\n      "
        "optimizer: adam,heavy\n      lr: logspace(0.1,1,2)\n",
    )
    assert values("optimizer.beta1", "+experiment=own") == [0.5, 0.5, None, None]
    assert values("optimizer.momentum", "+experiment=own", "lr=1") == [None, 0.99]
    assert set(values("dataset.target", "+experiment=own")) == {"a"}
    write("conf/optimizer/adam.yaml", "beta1: 0.25\n")
    assert one(optimizer="adam", lr=1)["optimizer.beta1"] == 0.25


def test_another_applications_options_are_skipped():
    write("conf/optimizer/adam.yaml", "_target_: torch.optim.Adam\nlr: 0.001\n")
    assert values("optimizer.beta1", "optimizer=adam", "lr=1") == [0.9]


def test_a_columns_name_is_no_interpolation(cli):
    write("t.csv", "${oc.env:HOME},b\n1,2\n3,5\n4,4\n")
    ran = cli("--data", "t.csv", "--target", "${oc.env:HOME}", "lr=0.01")
    assert ran.results["dataset.target"][0] == "${oc.env:HOME}"


def test_lists_from_python():
    sizes = gdbench.sweep(dataset="synthetic", lr=0.1, **{"dataset.features": [2, 3]})
    assert sizes.weights.map(len).tolist() == [3, 4]
    frame = pd.DataFrame(np.arange(20.0).reshape(5, 4) ** 1.5)
    assert len(one(dataset=frame, target=0, features=frame.columns[2:], lr=1e-6)["weights"]) == 3


def test_two_experiments_keep_their_grids():
    both = planned("+experiment=adagrad_vs_gd,learning_rate")
    assert len(both) == len(planned("+experiment=adagrad_vs_gd")) + len(
        planned("+experiment=learning_rate")
    )


def test_the_command_line_overrides_an_experiment():
    words = "+experiment=batch_size", "dataset=line", "iterations=5", "lr=1"
    assert set(values("iterations", *words)) == {5}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("optimizer=adm", "Did you mean 'adam'"),
        ("optimiser=adam", "Did you mean 'optimizer'"),
        ("dataset=lines", "diabetes, digits"),
        ("dataset=nowhere.csv", "no file nowhere.csv"),
        ("+experiment=none", "adagrad_vs_gd"),
        ("optimizer=adam optimizer.beta=1", "optimizer.beta1"),
        ("optimizer=gd optimizer.momentum=0.5", "no keys of its own"),
        ("optimizer=adam optimizer.beta1=1", "below 1"),
        ("lr=0", "above 0"),
        ("lr=0.1,-1", "above 0"),
        ("lr=nan", "above 0"),
        ("lr=inf", "above 0"),
        ("lr=logspace(0,1,5)", "positive end points"),
        ("lr=interval(0,1)", "no grid"),
        ("lr=(", "Cannot read"),
        ("lr=${nothing}", "cannot be resolved"),
        ("epochs=1e300", "up to 1e15"),
        ("epochs=1e15 batch_size=1", "too many"),
        ("l2=1e308", "0 to 1e30"),
        ("dtype=bfloat16", "applies to PyTorch"),
        ("batch_size=1000 sampling=drop_last", "leaves no batch"),
        ("iterations=0", "whole number"),
        ("iterations=1.5", "whole number"),
        ("iterations=5 epochs=5", "not both"),
        ("reduction=avg", "mean, half_mean, sum, half_sum"),
        ("init=[1,2,3]", "2 weights (x, intercept)"),
        ("model=logistic", "two classes"),
        ("dataset=pair", "dataset.x"),
        ("rerun=true,false", "cannot be swept"),
        ("--target y", "--data"),
        ("--dta x", "unrecognized"),
        ("advice", "advise"),
        ("hydra.launcher.n_jobs=2", "n_jobs"),
        ("dataset.x_scale=1e50 dtype=float32", "float32's range"),
        ("hydra/launcher=ray", "not installed"),
        ("tracking.uri=mlflow.db", "sqlite:///"),
        ("optimizer=sgd seed=range(1e6) lr=logspace(1e-3,1,1e9)", "1,000,000,000,000,000 trials"),
        ("lr=logspace(1e-3,1,1e9) max_trials=1e12", "GB of memory"),
        ("dataset=synthetic dataset.rows=1e12", "GB of memory"),
        ("model=mlp model.hidden=[1e6,1e6]", "GB of memory"),
    ],
)
def test_bad_input_is_refused_briefly_and_nothing_is_written(cli, words, message):
    ran = cli(*words.split(), status=2)
    assert message in ran.err and len(ran.err.splitlines()) <= 4
    assert not list(Path().iterdir())


def test_plan_runs_nothing_and_counts_what_is_recorded(cli):
    assert "3 trials: 0 recorded already" in cli("plan", "lr=1,2,3").out
    assert not list(Path().iterdir())
    cli("-m", "lr=1,2")
    assert "3 trials: 2 recorded already, 1 to run" in cli("plan", "lr=1,2,3").out


def test_help_and_cfg(cli):
    assert "schedule_free" in cli("--help").out
    shown = yaml.safe_load(
        cli("optimizer=adam", "optimizer.eps=1e-3", "lr=1,2", "--cfg", "job").out
    )
    assert shown["optimizer"] == {"name": "adam", "beta1": 0.9, "beta2": 0.999, "eps": 1e-3}
    assert "launcher" in cli("--cfg", "hydra").out
    assert str(ROOT / "conf") in cli("--info").out


def test_the_python_call_writes_nothing_and_matches_the_command(cli):
    table = gdbench.sweep(
        optimizer=["gd", "adam"], lr=np.array([0.01, 0.1]), **{"optimizer.beta1": 0.8}
    )
    assert not list(Path().iterdir())
    ran = cli("optimizer=gd,adam", "lr=0.01,0.1", "optimizer.beta1=0.8")
    assert ran.results.trial_id.tolist() == table.trial_id.tolist()
    assert list(ran.results.columns) == list(table.columns)


def test_the_python_call_writes_what_it_is_asked_to():
    assert gdbench.sweep(lr=0.01, tracking="sqlite:///a.db").run_id.notna().all()
    assert not Path("outputs").exists()
    assert gdbench.sweep(lr=0.01, out="here").run_id.isna().all()
    assert Path("here/report.html").exists() and not Path("mlflow.db").exists()


def test_accumulating_and_dropping_count_only_where_they_have_an_effect():
    table = "lr=1", "dataset=synthetic", "dataset.rows=12"
    assert len(planned(*table, "accumulate=1,4", "sampling=shuffle,drop_last")) == 1
    assert len(planned(*table, "batch_size=4", "sampling=shuffle,drop_last")) == 1
    assert len(planned(*table, "batch_size=5", "sampling=shuffle,drop_last", "accumulate=1,4")) == 4


def test_advice_has_three_seeds_unless_the_user_names_some():
    write("experiments/seeded.yaml", "hydra: {sweeper: {params: {seed: '5,6'}}}")
    cases = {"lr=1": [0, 1, 2], "seed=0": [0], "+experiment=seeded": [5, 6]}
    for word, seeds in cases.items():
        plan = advice_outline(parse([word]))
        assert (plan.grids[0].axes["seed"], plan.names_seeds) == (seeds, word != "lr=1")


def from_command(line):
    given = arguments.parser().parse_intermixed_args(shlex.split(line))
    return Planner(outline(arguments.request_of(given, given.words, shlex.split(line))))


@pytest.mark.parametrize(
    ("start", "changes", "same_as"),
    [
        ("", {"scale": "standard"}, "scale=standard"),
        ("schedule.warmup=5", {"schedule": "cosine"}, "schedule.warmup=5 schedule=cosine"),
        ("schedule=step", {"schedule": "constant"}, ""),
        ("", {"schedule": "step", "schedule.gamma": 0.2}, "schedule=step schedule.gamma=0.2"),
        ("optimizer=adam optimizer.eps=1", {"optimizer": "sgd"}, "optimizer=sgd"),
        ("optimizer=sgd", {"batch_size": "full"}, ""),
        ("", {"optimizer": "adam", "optimizer.eps": 1}, "optimizer=adam optimizer.eps=1"),
        ("", {"model": "mlp", "model.hidden": [3, 2]}, "model=mlp model.hidden=[3,2]"),
        ("init=[1,2]", {"clip": 1, "dtype": "float32"}, "init=[1,2] clip=1 dtype=float32"),
        ("--data 't 1.csv' --target a", {"l2": 1}, "--data 't 1.csv' --target a l2=1"),
        ("optimizer=own/adam.py", {"seed": 1}, "optimizer=own/adam.py"),
        ("optimizer=heavy", {"optimizer.momentum": 0.9}, "optimizer=momentum"),
        ("+experiment=own", {}, "reduction=sum dataset=diabetes"),
    ],
)
def test_a_variation_is_what_its_command_runs(start, changes, same_as):
    write("t 1.csv", "a,b\n1.5,2\n3,5\n4,4\n")
    write("own/adam.py", "import gdbench\n@gdbench.rule\ndef adam(w, g, lr, t, s): return w - g")
    write("conf/optimizer/heavy.yaml", "name: momentum\nmomentum: 0.99\n")
    write("experiments/own.yaml", "defaults: [{override /dataset: diabetes}]\nreduction: sum")
    planner = from_command(f"{start} lr=1")
    trial = planner.variation(planner.trials()[0].setup, changes).trial(0.5, 7)
    command = spelling.repeat(trial, planner.outline).removeprefix("gdbench ")
    assert "optimizer=" in command
    for line in (command, f"{same_as} lr=0.5 iterations=7"):
        assert [own.id for own in from_command(line).trials()] == [trial.id]


def test_a_call_repeats_a_trial_too():
    def normalized(w, g, lr, t, state, floor=0.1):
        return w - lr * g / (abs(g) + floor)

    settings = {"optimizer": normalized, "optimizer.floor": 2, "init": [3, 1], "lr": 1}
    planner = Planner(outline(Request.from_keywords(settings)))
    (trial,) = planner.trials()
    table = eval(spelling.repeat(trial, planner.outline), globals() | {"normalized": normalized})
    assert table.trial_id.tolist() == [trial.id]


@pytest.mark.parametrize("changes", [{"clip": -1}, {"schedule": "cos"}, {"optimizer.eps": 1}])
def test_a_wrong_variation_is_refused(changes):
    planner = from_command("lr=1")
    with pytest.raises(gdbench.InputError):
        planner.variation(planner.trials()[0].setup, changes)
