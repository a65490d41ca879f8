"""Installed outside the checkout, the command finds its configs, experiments and page."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, words)], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_an_experiment(source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env")
    python = Path("env/bin/python").absolute()
    # The dependencies are borrowed. The checkout, which another .pth file names, is not.
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", "--no-deps", ROOT)
        (requirement,) = Path().glob("gdbench-*.whl")
    pip("--python", python, "install", "--no-deps", "--ignore-installed", requirement)

    def output(*words):
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    assert "/env/" in output(python, "-c", "import gdbench; print(gdbench.__file__)")
    assert "NaN at step 176" in " ".join(
        output("env/bin/gdbench", "+experiment=adagrad_vs_gd").split()
    )
    assert list(Path("outputs").glob("*/report.html"))
