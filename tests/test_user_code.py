"""Users' own rules and functions."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, one, random_problem, runs_in, with_ones

import gdbench
from gdbench.optimizers import catalog

X, Y = random_problem(11)


def least_squares(w):
    errors = with_ones(X) @ w - Y
    return np.mean(errors**2), 2 * with_ones(X).T @ errors / len(Y)


def run_example(cli, name):
    shutil.copy(ROOT / "examples" / name, name)
    (line,) = (
        line for line in Path(name).read_text().splitlines() if "gdbench " in line and "=" in line
    )
    return cli(*shlex.split(line.partition("gdbench ")[2]))


def test_the_example_rule(cli):
    results = run_example(cli, "qhm.py").results
    assert set(results["optimizer.nu"].dropna()) == {0.5, 0.7}
    w, average = np.zeros(4), 0
    for _ in range(50):
        g = least_squares(w)[1]
        average = 0.99 * average + 0.01 * g
        w = w - 0.1 * (0.3 * g + 0.7 * average)
    assert one(dataset=(X, Y), optimizer="qhm", lr=0.1, iterations=50)["weights"] == pytest.approx(
        w, rel=1e-12
    )


def test_editing_a_rule_makes_new_trials():
    Path("optimizers").mkdir()
    rows = []
    for factor in (1, 2):
        Path("optimizers/mine.py").write_text(
            "import gdbench\n@gdbench.rule\ndef mine(w, g, lr, t, state):\n    return w - "
            f"{factor} * lr * g\n"
        )
        rows.append(one(optimizer="mine", lr=0.01, iterations=1))
    assert rows[0]["trial_id"] != rows[1]["trial_id"]
    assert rows[1]["weights"] == pytest.approx(2 * rows[0]["weights"])


def test_a_rule_with_sums_and_branches_as_an_object():
    def normalized(w, g, lr, t, state, floor=0.1):
        norm = np.linalg.norm(g)
        return w - lr * np.where(norm > floor, g / norm, g) / np.sqrt(t)

    w = np.zeros(4)
    for t in range(1, 41):
        w = normalized(w, least_squares(w)[1], 0.3, t, None)
    assert one(dataset=(X, Y), optimizer=normalized, lr=0.3, iterations=40)[
        "weights"
    ] == pytest.approx(w, rel=1e-10)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return w - lr * gg", "'gg' is not defined (bad.py, line 4)"),
        ("return w - lr * g if t > 1 else w", "np.where"),
        ("return w - np.fft.fft(g)", "not available in a rule"),
        ("w[0] -= lr", "cannot index"),
        ("w - lr * g", "must return the new weights"),
        ("return w - state.m", "read but never set"),
        ("return w -", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_rule_is_a_short_message(cli, body, message):
    Path("bad.py").write_text(
        f"import gdbench, numpy as np\n@gdbench.rule\ndef bad(w, g, lr, t, state):\n    {body}\n"
    )
    ran = cli("optimizer=bad", status=2)
    assert message in ran.err and len(ran.err.splitlines()) == 1


@pytest.mark.parametrize("name", catalog.built_in_names())
def test_a_function_gets_the_engines_numbers_and_verdicts(name):
    settings = {
        "optimizer": name,
        "lr": [0.003, 0.03],
        "iterations": 40,
        "schedule.warmup": 9,
        "clip": 2,
    }
    compiled = gdbench.sweep(dataset=(X, Y), **settings)
    stepped = gdbench.sweep(problem=gdbench.Function(least_squares, np.zeros(4)), **settings)
    np.testing.assert_allclose(np.stack(stepped.weights), np.stack(compiled.weights), rtol=1e-8)
    np.testing.assert_allclose(stepped.final_loss, compiled.final_loss, rtol=1e-8)
    assert stepped.outcome.tolist() == compiled.outcome.tolist()
    assert stepped.optimum_loss[0] == pytest.approx(compiled.optimum_loss[0])


def test_the_example_function(cli):
    ran = run_example(cli, "rosenbrock.py")
    best = ran.results.sort_values("final_loss").iloc[0]
    assert best.weights == pytest.approx([1, 1], abs=1e-4)
    hessian = [[1330, 480], [480, 200]]
    assert best.lr_guide == pytest.approx(2 / np.linalg.eigvalsh(hessian)[-1], rel=1e-3)
    assert "non_finite" in ran.results.outcome.tolist()


def test_the_example_loop(cli):
    results = run_example(cli, "own_loop.py").results
    assert len(results) == 12 and set(results["optimizer.momentum"]) == {0, 0.9}
    assert results.start_loss[0] == pytest.approx(np.log(2)) and results.final_loss.min() < 0.1


def test_a_crash_is_kept_and_tried_again(cli):
    Path("p.py").write_text(
        "import gdbench\n"
        "def f(w):\n"
        "    if abs(w[0]) > 5: raise ValueError('too far')\n"
        "    return w @ w, 2 * w\n"
        "problem = gdbench.Function(f, [1.0, 2.0])\n"
    )
    for reused in ([False, False], [True, False]):
        ran = cli("problem=p.py", "lr=0.1,3", "iterations=200", status=1)
        assert ran.results.outcome.tolist() == ["converged", "error"]
        assert ran.results.reused.tolist() == reused
        assert "too far (p.py, line 3)" in ran.results.error[1] and "too far" in ran.text
    assert sorted(run.info.status for run in runs_in()) == ["FAILED", "FAILED", "FINISHED"]
    assert "crashed" in cli("problem=p.py", "lr=3", status=1).text


def test_a_function_that_is_undefined_beside_its_start_runs_without_a_guide():
    def above_zero(w):
        if w[0] < 0:
            raise ValueError
        return (w[0] - 1) ** 2, 2 * (w - 1)

    row = one(problem=gdbench.Function(above_zero, [0.0]), lr=0.1)
    assert row["outcome"] == "converged" and np.isnan(row["lr_guide"])


def test_settings_of_the_built_in_models_are_refused(cli):
    shutil.copy(ROOT / "examples" / "rosenbrock.py", ".")
    assert "does not apply" in cli("problem=rosenbrock.py", "scale=standard", status=2).err
    assert "no rows" in cli("problem=rosenbrock.py", "optimizer=sgd", status=2).err


def test_it_runs_without_torch_or_mlflow_loaded():
    script = (
        "import sys, gdbench; gdbench.sweep(lr=0.01); assert not {'torch', 'mlflow'} & "
        "set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
