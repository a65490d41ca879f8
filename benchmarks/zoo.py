"""Verdicts on twelve networks, against their skill on held-out rows, which the judge never sees.

A run trains well if it has 80% of the best skill that any run of its network reached. It is dead,
or has exploded, if it has under 10% at a rate above its optimizer's best. A run at a lower rate
than that is merely slow, and should be stable. The runs in between may be called either.
"""

import numpy as np
import pandas as pd

import gdbench
from benchmarks.zoo_networks import NETWORKS

OPTIMIZERS = ["momentum", "adamw", "rmsprop"]
RATES = np.geomspace(1e-4, 1e2, 13)
STEPS, BATCH = 200, 32
HEADER = (
    "| Network | Runs | Train well | of them unstable | Slow | of them unstable "
    "| Dead or exploded | of them stable | In between |\n" + "|---" * 9 + "|"
)


def runs_of(network):
    """The network's trials, on all rows and on batches, each with its `truth`."""
    settings = {"optimizer": OPTIMIZERS, "lr": RATES, "iterations": STEPS}
    problem = network.problem()
    table = pd.concat(
        [
            gdbench.sweep(problem=problem, **settings).assign(rows="full batch"),
            gdbench.sweep(problem=problem, batch_size=BATCH, **settings).assign(rows="batches"),
        ],
        ignore_index=True,
    )
    assert table.error.isna().all(), table.error.dropna().iloc[0]
    table["skill"] = table.validation_skill.fillna(-np.inf) / table.validation_skill.max()
    best = table.groupby(["optimizer", "rows"]).skill.transform("idxmax")
    is_higher = table.lr.to_numpy() > table.lr[best].to_numpy()
    cases = [table.skill >= 0.8, ~is_higher, table.skill < 0.1]
    table["truth"] = np.select(cases, ["well", "slow", "dead"], "between")
    table["wrong"] = (table.truth != "between") & (table.stable == (table.truth == "dead"))
    return table.assign(network=network.name)


def line(name, table):
    """A row of the counts."""
    cells = [name, len(table)]
    for truth in ("well", "slow", "dead"):
        own = table[table.truth == truth]
        cells += [len(own), own.wrong.sum()]
    return f"| {' | '.join(map(str, cells))} | {(table.truth == 'between').sum()} |"


def results():
    """The counts for each network, and then every run whose verdict is wrong."""
    tables = []
    for set_aside, title in ((False, "used in making the rules"), (True, "set aside")):
        own = [runs_of(network) for network in NETWORKS if network.set_aside == set_aside]
        yield from (line(table.network[0], table) for table in own)
        yield line(f"**The {len(own)} {title}**", pd.concat(own))
        tables += own
    yield "\n| Wrong verdict | Verdict | Share of the best skill | Final loss | A constant's loss |"
    yield "|---" * 5 + "|"
    for run in pd.concat(tables).query("wrong").itertuples():
        verdict = f"`{run.outcome}`, " + ("stable" if run.stable else f"`{run.unstable_because}`")
        yield (
            f"| {run.network}, {run.rows}, {run.optimizer} at {run.lr:.2g} | {verdict} "
            f"| {run.skill:.2f} | {run.final_loss:.3g} | {run.constant_loss:.3g} |"
        )
