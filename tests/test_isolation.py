"""No stale trial is reused, and users' code neither disturbs the process nor is disturbed."""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import one

import gdbench
from gdbench.plan.outline import outline
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request
from gdbench.usercode import shipping

PROBLEM = """
import gdbench
{top}
def f(w):
    {inside}
    return {scale} * w @ w, {scale} * 2 * w
problem = gdbench.Function(f, [1.0])
"""
RULE = "import gdbench\n{top}\n@gdbench.rule\ndef {name}(w, g, lr, t, state):\n    {body}\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return path


def problem(path="p.py", top="", inside="pass", scale="1"):
    return write(path, PROBLEM.format(top=top, inside=inside, scale=scale))


def run(path="p.py", **settings):
    return one(problem=path, lr=0.1, iterations=3, **settings)


@pytest.mark.parametrize("place", ["top", "inside"])
def test_an_edited_helper_counts_at_once_and_an_unchanged_one_is_reused(place):
    problem(**{place: "import helper"}, scale="helper.deep.SCALE")
    write("helper.py", "import deep")
    rows = [(write("deep.py", f"SCALE = {scale}"), run())[1] for scale in (1, 2, 1)]
    assert [row["start_loss"] for row in rows] == [1, 2, 1]
    assert rows[0]["trial_id"] == rows[2]["trial_id"] != rows[1]["trial_id"]


@pytest.mark.parametrize(
    ("file", "late"),
    [
        ("late.py", "__import__('late').value"),
        ("late.txt", "len(open('late.txt').read())"),
        ("data/1.txt", "len(open(f'data/{1}.txt').read())"),
    ],
)
def test_what_is_first_needed_late_in_a_run_is_covered(file, late):
    problem(scale=f"(1 if w[0] == 1 or w[0] > 0.9 else {late})")
    ids = [(write(file, f"value = {value}"), run()["trial_id"])[1] for value in (1, 22, 1)]
    assert ids[0] == ids[2] != ids[1]


def test_a_file_with_a_computed_name_is_covered_once_it_is_read():
    inside = "late = int(open('scale' + str(1)).read())"
    problem(inside=inside, scale="(1 if w[0] > 0.9 else late)")
    ids = [(write("scale1", value), run()["trial_id"])[1] for value in "121"]
    assert ids[0] == ids[2] != ids[1]


def test_a_closure_that_changes_only_late_is_covered():
    def made(late):
        return gdbench.Function(lambda w: (w @ w, 2 * w * (1 if w[0] > 0.9 else late)), [1.0])

    assert run(made(1))["trial_id"] == run(made(1))["trial_id"] != run(made(2))["trial_id"]


@pytest.mark.parametrize("place", ["top", "inside"])
def test_two_problems_each_have_their_own_config(place):
    for folder, scale in (("a", 2), ("b", 3)):
        problem(f"{folder}/p.py", **{place: "import config"}, scale="config.SCALE")
        write(f"{folder}/config.py", f"SCALE = {scale}")
    table = gdbench.sweep(problem=["a/p.py", "b/p.py"], lr=0.1, iterations=1)
    assert table.final_loss.tolist() == pytest.approx([2 * 0.6**2, 3 * 0.4**2])
    assert "config" not in sys.modules


def test_the_callers_own_module_is_left_alone(monkeypatch):
    problem(top="import shared_helper", scale="shared_helper.SCALE")
    write("shared_helper.py", "SCALE = 1")
    monkeypatch.syspath_prepend(Path.cwd())
    mine = importlib.import_module("shared_helper")
    try:
        write("shared_helper.py", "SCALE = 2")
        assert run()["start_loss"] == 2
        assert sys.modules["shared_helper"] is mine and mine.SCALE == 1

        given = gdbench.Function(lambda w: (w @ w, 2 * w * (w[0] > 0.9 or mine.SCALE)), [1.0])
        before, mine.SCALE = run(given), 3
        assert run(given)["trial_id"] != before["trial_id"]
    finally:
        del sys.modules["shared_helper"]


def test_a_script_gets_its_own_arguments_folder_and_path(cli, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gdbench", "problem=sub/p.py"])
    write("sub/scale.txt", "4")
    write("lib/far.py", "ONE = 1")
    problem(
        "sub/p.py",
        top="import argparse, os, sys\nargparse.ArgumentParser().parse_args()\n"
        "os.chdir(os.path.dirname(__file__)); sys.path.append('../lib')",
        inside="import far; scale = int(open('scale.txt').read()) * far.ONE",
        scale="scale",
    )
    here, path = Path.cwd(), sys.path[:]
    ran = cli("problem=sub/p.py", "lr=0.1", "iterations=9")
    assert ran.results.start_loss[0] == 4 and ran.results.outcome[0] != "error"
    assert (Path.cwd(), sys.path, sys.argv[1]) == (here, path, "problem=sub/p.py")
    assert sorted(p.name for p in Path("sub").iterdir()) == ["p.py", "scale.txt"]


def test_a_loss_that_changes_folder_moves_nothing(cli):
    Path("elsewhere").mkdir()
    problem(top="import os; THERE = os.path.abspath('elsewhere')", inside="os.chdir(THERE)")
    assert cli("problem=p.py", "lr=0.1,3").results.stable.tolist() == [True, False]
    assert not list(Path("elsewhere").iterdir())


@pytest.mark.parametrize("place", ["top", "inside"])
def test_an_exit_at_the_start_is_refused(place):
    problem(**{place: "raise SystemExit(0)"})
    with pytest.raises(gdbench.InputError, match=r"sys.exit\(0\) \(p.py, line"):
        run()


def test_an_exit_in_a_trial_is_its_error(cli):
    problem(inside="if abs(w[0]) > 1.0001: raise SystemExit")
    ran = cli("problem=p.py", "lr=0.1,3", status=1)
    assert ran.results.outcome.tolist() == ["converged", "error"]


@pytest.mark.parametrize("path", ["adam.py", "optimizers/adam.py"])
def test_the_users_rule_wins_over_a_built_in_one(path):
    write(path, RULE.format(top="", name="adam", body="return w + 7"))
    assert one(optimizer="adam", lr=1, iterations=1)["weights"].tolist() == [7, 7]


def test_a_script_that_only_shares_a_rules_name_is_not_run(caplog):
    write("adam.py", "optimizer = make(1)\nraise SystemExit")
    assert one(optimizer="adam", lr=1, iterations=1)["optimizer.beta1"] == 0.9
    assert "adam.py has no @gdbench.rule" in caplog.text


def test_a_rules_helpers_and_constants_are_read_again():
    write("mine.py", RULE.format(top="", name="mine", body="import step; return w + step.SIZE"))
    sizes = {}

    @gdbench.rule
    def in_memory(w, g, lr, t, state):
        return w + sizes["now"]

    for size in (1, 2):
        write("step.py", f"SIZE = {size}")
        sizes["now"] = size
        for optimizer in ("mine", in_memory, "mine.mine"):
            assert run(problem(), optimizer=optimizer)["weights"][0] == 1 + 3 * size


def test_two_rules_of_one_name_stay_apart():
    for folder in "ab":
        write(f"{folder}/mine.py", RULE.format(top="", name="mine", body="return w - lr * g"))
    table = gdbench.sweep(problem=problem(), optimizer=["a/mine.py", "b/mine.py"], lr=0.1)
    assert table.optimizer.tolist() == ["mine", "b/mine.py"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_package.Lion", "No module named 'no_such_package'"),
        ("collections.OrderedDict", "no optimizer"),
        ("missing.py", "no file missing.py"),
    ],
)
def test_a_wrong_import_path_is_refused(name, message):
    with pytest.raises(gdbench.InputError, match=message):
        one(optimizer=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mine.py", "mine.Mine"])
def test_editing_a_torch_class_or_its_helper_makes_new_trials(name):
    import torch

    write(
        "mine.py",
        "import torch\n"
        "class Mine(torch.optim.SGD):\n"
        "    def step(self, closure=None):\n"
        "        import repeats\n"
        "        for _ in range(repeats.COUNT): super().step()\n"
        "optimizer = Mine",
    )
    x = torch.ones(4, 1, dtype=torch.float64)
    model = gdbench.TorchModel(torch.nn.Linear(1, 1, False).double(), torch.nn.MSELoss(), x, x)
    settings = {"problem": model, "optimizer": name, "lr": 0.1, "iterations": 1, "init": "zeros"}
    rows = [(write("repeats.py", f"COUNT = {n}"), one(**settings))[1] for n in (1, 2, 1)]
    assert [row["weights"][0] for row in rows] == pytest.approx([0.2, 0.4, 0.2])
    assert rows[0]["trial_id"] == rows[2]["trial_id"] != rows[1]["trial_id"]


@pytest.mark.parametrize("held", ["__import__('threading').Lock()", "(n for n in range(9))"])
def test_a_worker_gets_each_problems_own_modules_as_they_stand(held):
    for folder, scale in (("a", 2), ("b", 3)):
        top = f"import config, helper; config.SCALE = {scale}"
        problem(f"{folder}/p.py", top, "import config", scale="config.SCALE * helper.one()")
        write(f"{folder}/config.py", "SCALE = 0")
        write(f"{folder}/helper.py", f"HELD = {held}\ndef one(): return int(bool(HELD))")
    request = Request.from_keywords({"problem": ["a/p.py", "b/p.py"], "lr": 1})
    problems = [trial.setup.problem for trial in Planner(outline(request)).trials()]
    copies = pickle.loads(shipping.dumps(problems))
    assert [copy.losses_at(np.ones((1, 1)))[0] for copy in copies] == [2, 3]


def test_what_cannot_reach_a_worker_is_refused():
    stream = (n for n in range(9))
    with pytest.raises(gdbench.InputError, match="cannot be sent"):
        shipping.dumps(lambda: stream)


@pytest.mark.parametrize(
    ("inside", "is_reused"),
    [
        ("with open('log.txt', 'a') as file: file.write('x')", True),
        ("with LOG.open('a') as file: file.write('x')", True),
        ("np.save('last.npy', w)", True),
        ("np.save('last.npy', w)\n    if w[0] < 0.9: np.load('last.npy')", False),
    ],
)
def test_a_file_that_is_only_written_does_not_count(inside, is_reused):
    problem(top="import numpy as np, pathlib; LOG = pathlib.Path('log.txt')", inside=inside)
    assert (run()["trial_id"] == run()["trial_id"]) == is_reused
