"""gdbench inside another Hydra application's folder, and inside its process."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import one
from omegaconf import OmegaConf

import gdbench
from gdbench.plan.outline import outline
from gdbench.plan.overrides import parse


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "lr: 0.001\nbetas: [0.5, 0.9]",
        "name: Adam\neps: 1",
        "# @package _group_\nlr: ${train.lr}",
        "# @package _global_\ntrain: {lr: 1}",
    ],
)
def test_another_applications_option_gives_way_and_is_named(text, caplog):
    write("conf/optimizer/adam.yaml", text)
    write("conf/device/gpu.yaml", "index: 0")
    assert one(optimizer="adam", lr=1, device="cpu")["optimizer.eps"] == 1e-8
    assert "adam.yaml is not used" in caplog.text


@pytest.mark.parametrize("text", ["name: adam\nbeta: 0.5", "lr: 1"])
def test_an_option_that_cannot_be_used_is_named(text):
    write("conf/optimizer/mine.yaml", text)
    with pytest.raises(gdbench.InputError, match=r"conf/optimizer/mine\.yaml"):
        one(optimizer="mine", lr=1)


def test_the_users_own_launcher_file():
    target = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
    write("conf/hydra/launcher/mine.yaml", f"_target_: {target}")
    assert outline(parse(["lr=1", "hydra/launcher=mine"])).launching == ["hydra/launcher=mine"]


def test_values_out_of_a_config():
    config = OmegaConf.create(
        {"top": 0.1, "lrs": [0.01, "${top}"], "init": [1, 2], "rule": {"name": "adam", "eps": 1}}
    )
    table = gdbench.sweep(lr=config.lrs, init=config.init, optimizer=config.rule)
    assert table.lr.tolist() == [0.01, 0.1] and set(table["optimizer.eps"]) == {1}


def test_the_working_folder_can_be_named():
    write("t.csv", "a,b\n1,2.5\n3,5\n4,4\n")
    write("conf/dataset/mine.yaml", "name: file\npath: ${hydra:runtime.cwd}/t.csv")
    table = gdbench.sweep(dataset=["mine", "${hydra:runtime.cwd}/t.csv"], lr=0.01)
    assert table.final_loss.nunique() == 1 and len(table) == 2
    options = outline(parse(["lr=1", "out=${hydra:runtime.cwd}/o"])).options
    assert options["out"] == f"{Path.cwd()}/o"


def test_a_question_may_have_commas():
    question = "Which is faster, (gd) or adam?"
    assert outline(parse(["lr=1", f"question={question}"])).options["question"] == question


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("adv", "advise"),
        ("advise optimizer=adag", "optimizer=adagrad"),
        ("advise --data ", ""),
        ("--data t.csv --tar", "--target"),
        ("--data t.csv optimizer=gd,adam optimizer.be", "optimizer.beta1= optimizer.beta2="),
        ("lr=logspace(", ""),
        ("'lr=logspace(1,2,3)' schedule=step,cos", "schedule=step,cosine"),
        ("+experiment=adag", "+experiment=adagrad_vs_gd"),
    ],
)
def test_completion(cli, monkeypatch, line, offered):
    monkeypatch.setenv("COMP_LINE", f"gdbench {line}")
    ran = cli("-sc", "query=bash")
    assert (ran.out.strip(), ran.err) == (offered, "")


APPLICATION = """
import logging, gdbench, hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime

@hydra.main("conf", "config", version_base="1.3")
def main(cfg):
    def state():
        folder = HydraConfig.get().runtime.output_dir
        return folder, JobRuntime().get("name"), [*logging.root.handlers]

    before = state()
    settings = {"hydra/launcher": "joblib", "hydra.launcher.n_jobs": 1, "shards": 2}
    table = gdbench.sweep(lr=cfg.lrs, optimizer="adam", out="${hydra:runtime.cwd}/o", **settings)
    assert state() == before and len(table) == 2 and table.stable.all()
    print("done")

main()
"""


@pytest.mark.slow
def test_a_launched_sweep_leaves_the_host_application_as_it_was():
    write("conf/config.yaml", "defaults: [{optimizer: adam}, _self_]\nlrs: [0.01, 0.1]")
    write("conf/optimizer/adam.yaml", "lr: 1")
    write("app.py", APPLICATION)
    command = [sys.executable, "app.py", "-m", "hydra.job.chdir=true", "+n=1,2"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.stdout.count("done") == 2, ran.stdout + ran.stderr
    assert Path("o/results.csv").exists()
