"""Time and memory as sweeps and files grow. These have no peer."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

from benchmarks.commands import BUDGETS, GRID, SMALL
from benchmarks.measure import GDBENCH, Result, command, median_time, timed

# In another process, because a child's peak memory starts at its parent's.
_WRITE_TABLE = """
import numpy as np, pyarrow as pa, pyarrow.csv, pyarrow.parquet
generator = np.random.default_rng(0)
table = pa.table({f"c{j}": generator.standard_normal(1_000_000).round(8) for j in range(50)})
pyarrow.csv.write_csv(table, "big.csv")
pyarrow.csv.write_csv(table.slice(0, 200), "small.csv")
pyarrow.parquet.write_table(table, "big.parquet")
"""


def ui(folder, store, words):
    """The request behind the UI's first page: idle, and while another sweep writes."""
    with subprocess.Popen(
        [GDBENCH, "ui", store],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        link = server.stdout.readline().strip()
        condition = (
            f"tags.`sweep.{link.partition('Key=gdbench-')[2]}` != '' and tags.outcome = "
            "'non_finite'"
        )
        query = {
            "experiment_ids": ["1"],
            "filter": condition,
            "order_by": ["metrics.lr"],
            "max_results": 100,
        }
        address = f"{link.partition('/#')[0]}/ajax-api/2.0/mlflow/runs/search"

        def first_page(_=None):
            with urlopen(
                Request(address, json.dumps(query).encode(), {"Content-Type": "application/json"})
            ) as page:
                assert len(json.load(page)["runs"]) == 100

        try:
            first_page()
            yield Result("a filtered, sorted page of the UI", ours=median_time(first_page))
            more = [GDBENCH, *words, "lr=logspace(2e-6,2,250)"]
            with subprocess.Popen(more, cwd=folder, stdout=subprocess.DEVNULL) as writer:
                times = []
                while writer.poll() is None:
                    times.append(timed(first_page)[0])
            assert writer.returncode == 0
            yield Result("the slowest such page while 10,000 more are written", ours=max(times))
        finally:
            server.terminate()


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
            yield from ui(folder, store, words)
        yield measure(
            "sync of 10,000 trials to a new store",
            "sync",
            "10000",
            "tracking.uri=sqlite:///synced.db",
        )
        for rows, features in ((1_000_000, 50), (5000, 2000)):
            shape = "dataset=synthetic", f"dataset.rows={rows}", f"dataset.features={features}"
            work = f"plan with exact and mean-square limits, on a generated {rows:,} × {features:,}"
            yield measure(work, "plan", "optimizer=gd,minibatch", *shape)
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
