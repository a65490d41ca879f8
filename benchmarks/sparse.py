"""Logistic regression on sparse data of rcv1's shape, beside a loop in SciPy."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse, special

import gdbench
from benchmarks.measure import Result, command, timed

ROWS, COLUMNS, VALUES_IN_A_ROW = 20_000, 47_000, 75
RATES, STEPS = np.geomspace(0.01, 5, 16), 1000


def documents(rows):
    """Rows of length 1 whose columns, like words, are a few common ones and many rare ones."""
    generator = np.random.default_rng(0)
    chances = 1 / (np.arange(COLUMNS) + 100.0)
    count = rows * VALUES_IN_A_ROW
    columns = generator.choice(COLUMNS, count, p=generator.permutation(chances / chances.sum()))
    starts = np.arange(rows + 1, dtype=np.int32) * VALUES_IN_A_ROW
    values = generator.random(count) * np.sqrt(3 / VALUES_IN_A_ROW)
    x = sparse.csr_array((values, columns.astype(np.int32), starts), (rows, COLUMNS))
    scores = x @ generator.standard_normal(COLUMNS) + generator.normal(0, 0.3, rows)
    return x, 1.0 * (scores > 0)


def with_gdbench(x, y, steps):
    table = gdbench.sweep(dataset=(x, y), lr=RATES, l2=1e-5, iterations=steps)
    assert np.isfinite(table.optimum_loss).all()
    return table.final_loss.to_numpy()


def with_scipy(x, y, steps):
    """Advances all the rates in one product, and takes the loss only at the end."""
    weights, intercepts = np.zeros((COLUMNS, len(RATES))), np.zeros(len(RATES))
    for _ in range(steps):
        slopes = (special.expit(x @ weights + intercepts) - y[:, None]) / len(y)
        weights -= RATES * (x.T @ slopes + 1e-5 * weights)
        intercepts -= RATES * slopes.sum(axis=0)
    margins = (x @ weights + intercepts) * (2 * y[:, None] - 1)
    return -special.log_expit(margins).mean(axis=0) + 1e-5 * (weights**2).sum(axis=0) / 2


def measured(side, rows):
    """A warm call's seconds, its process's peak memory, and the final losses."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder) / "found.npy"
        words = sys.executable, "-m", "benchmarks.sparse", side.__name__, rows, saved
        peak = command(*words, folder=Path(__file__).parents[1])[1]
        seconds, *losses = np.load(saved)
    return seconds, peak, losses


def results():
    for rows in (ROWS, 10 * ROWS):
        values = f"{rows * VALUES_IN_A_ROW / 1e6:g} million values"
        work = f"logistic, {rows:,} × {COLUMNS:,}, {values}, {len(RATES)} rates, {STEPS:,} steps"
        ours, peak, losses = measured(with_gdbench, rows)
        result = Result(work, ours=ours, note=f"peak {peak / 1e9:.2f} GB")
        if rows == ROWS:
            theirs, _, expected = measured(with_scipy, rows)
            np.testing.assert_allclose(losses, expected, rtol=1e-9)
            result = result._replace(peer="a SciPy loop over all rates at once", theirs=theirs)
        yield result


if __name__ == "__main__":
    run = {side.__name__: side for side in (with_gdbench, with_scipy)}[sys.argv[1]]
    run(*documents(100), 2)
    seconds, losses = timed(run, *documents(int(sys.argv[2])), STEPS)
    np.save(sys.argv[3], [seconds, *losses])
