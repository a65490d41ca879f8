"""Trials whose answers are known, from published figures or a plain NumPy loop."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, ROOT

# Public datasets are not part of the project. tests/cases/README.md says where they go.
PUBLIC = Path(os.environ.get("GDBENCH_PUBLIC_DATA", ROOT.parent / "shared/cases/public")).absolute()
KNOWN = json.loads((CASES / "cases.json").read_text())


@pytest.mark.parametrize("case", KNOWN, ids=lambda case: case["id"])
def test_case(case, cli, tmp_path, monkeypatch):
    words = [str(PUBLIC / Path(w).name) if w.startswith("public/") else w for w in case["args"]]
    if words != case["args"] and not PUBLIC.is_dir():
        pytest.skip("GDBENCH_PUBLIC_DATA does not name the public datasets")
    monkeypatch.chdir(CASES)
    ran = cli(*words, f"out={tmp_path}/out", f"tracking.uri=sqlite:///{tmp_path}/mlflow.db")
    (row,) = ran.results.to_dict("records")
    for key, expected in case["expect"].items():
        if key == "outcome":
            assert row[key] in expected
        elif key.endswith("_step"):
            assert row[key] == pytest.approx(expected, abs=2, rel=0.01)
        else:
            assert row[key] == pytest.approx(expected, abs=case["rtol"] * np.abs(expected).max())
