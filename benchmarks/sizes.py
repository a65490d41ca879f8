"""Time and memory as sweeps and files grow. These have no peer."""

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import BUDGETS, GRID, SMALL
from benchmarks.measure import GDBENCH, Result, command

# In another process, because a child's peak memory starts at its parent's.
_WRITE_TABLE = """
import numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.parquet
generator = np.random.default_rng(0)
table = pa.table({f"c{j}": generator.standard_normal(1_000_000).round(8) for j in range(50)})
pyarrow.csv.write_csv(table, "big.csv")
pyarrow.csv.write_csv(table.slice(0, 200), "small.csv")
pyarrow.parquet.write_table(table, "big.parquet")
"""


def results():
    with tempfile.TemporaryDirectory() as folder:

        def measure(work, *words, **variables):
            seconds, peak = command(GDBENCH, *words, folder=folder, **variables)
            return Result(work, ours=seconds, note=f"peak {peak / 1e9:.2f} GB")

        cache = {"GDBENCH_CACHE_DIR": str(Path(folder) / "cache")}
        yield measure(
            "the first run after an install: 96 trials",
            *SMALL,
            "tracking.uri=sqlite:///a.db",
            **cache,
        )
        yield measure("the second", *SMALL, "tracking.uri=sqlite:///b.db", **cache)
        command(GDBENCH, "advise", folder=folder)
        for budget in ("1e3", "1e7"):
            yield measure(
                f"one trial of {float(budget):,.0f} steps",
                "dataset=diabetes",
                "lr=1e-6",
                f"iterations={budget}",
            )
        for trials in (10_000, 100_000):
            store = f"tracking.uri=sqlite:///{trials}.db"
            words = *GRID, BUDGETS, f"lr=logspace(1e-6,1,{trials // 40})", store
            yield measure(f"{trials:,} trials", *words, f"out={trials}")
            yield measure("the same again, all reused", *words)
            yield measure("plan", "plan", *words)
            yield measure("report", "report", store)
        yield measure(
            "sync of 10,000 trials to a new store",
            "sync",
            "10000",
            "tracking.uri=sqlite:///synced.db",
        )
        command(sys.executable, "-c", _WRITE_TABLE, folder=folder)
        yield measure("advise on a CSV of 200 × 50", "advise", "--data", "small.csv")
        for kind in ("csv", "parquet"):
            yield measure(
                f"plan on a {kind} file of 1,000,000 × 50 (0.4 GB of numbers)",
                "plan",
                "--data",
                f"big.{kind}",
            )
        yield measure("advise on that CSV", "advise", "--data", "big.csv")
