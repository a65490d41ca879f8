"""A warm `gdbench.sweep` on data that it has not seen, beside warm JAX."""

import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np

import gdbench
from benchmarks import jax_peer
from benchmarks.measure import Result, median_time
from gdbench.data import bundled
from gdbench.engines.lanes.sampler import batches


class Work(NamedTuple):
    model: str
    data: str | tuple[int, int]
    rates: int
    steps: int
    batch: int = 0
    given_qr: bool = False

    def __str__(self):
        data = self.data if isinstance(self.data, str) else "{:,} × {}".format(*self.data)
        batch = f", batch {self.batch}" * bool(self.batch)
        return (
            f"{self.model}, {data}, {self.rates} rate{'s' * (self.rates > 1)}, {self.steps:,} "
            f"steps{batch}"
        )


TUNED_SHAPES = [
    Work("linear", (10, 1), 256, 100_000),
    Work("linear", "diabetes", 64, 30_000),
    Work("linear", (50_000, 50), 64, 300),
    Work("logistic", "breast_cancer", 64, 2000),
    Work("logistic", (50_000, 50), 64, 60),
    Work("linear", "diabetes", 64, 30_000, batch=32),
    Work("linear", "diabetes", 64, 30_000, batch=1),
    Work("linear", "diabetes", 1, 30_000),
    Work("logistic", "breast_cancer", 1, 30_000),
    Work("softmax", "digits", 16, 200),
    Work("mlp", "digits", 16, 100),
    Work("linear", "diabetes", 64, 30_000, given_qr=True),
]
OTHER_SHAPES = [
    Work("linear", (37, 3), 13, 100_000),
    Work("linear", (2000, 500), 21, 300),
    Work("linear", (1_000_000, 5), 7, 50),
    Work("logistic", (100, 1), 3, 50_000),
    Work("logistic", (3000, 500), 11, 200),
    Work("logistic", (1_000_000, 8), 5, 30),
    Work("logistic", (20_000, 120), 35, 10_000, batch=100),
    Work("linear", (1000, 14), 50, 400_000, batch=1),
    Work("linear", (1000, 14), 50, 200_000, batch=24),
]


@functools.cache
def dataset(model, data):
    if isinstance(data, str):
        found = getattr(bundled, data)()
        return (found.x - found.x.mean(0)) / np.maximum(found.x.std(0), 1e-9), found.y
    generator = np.random.default_rng(0)
    x = generator.standard_normal(data)
    y = x @ generator.standard_normal(data[1]) / data[1] ** 0.5 + generator.standard_normal(data[0])
    return x, y if model == "linear" else 1.0 * (y > 0)


def compare(work, optimizer):
    x, y = dataset(work.model, work.data)
    design = np.column_stack([x, np.ones(len(x))])
    widths = [design.shape[1], *[32] * (work.model == "mlp"), 10 if work.data == "digits" else 1]
    top = (
        1e-3 if optimizer == "adam" or work.batch else 0.5 * len(x) / np.linalg.norm(design, 2) ** 2
    )
    rates = np.geomspace(top / 100, top, work.rates)
    size = sum(a * b for a, b in zip(widths, widths[1:], strict=False)) + sum(widths[2:])  # noqa: RUF007
    start = np.random.default_rng(0).normal(0, 0.1, size) * (work.model == "mlp")
    settings = {"model": work.model, "optimizer": optimizer, "lr": rates, "iterations": work.steps}
    settings |= {"batch_size": work.batch, "sampling": "replace"} if work.batch else {}
    settings |= {"init": start, "categorical": "y"} if work.model == "mlp" else {}

    found = gdbench.sweep(dataset=(x, y), **settings)
    unseen = [x * (1 + 1e-9 * (repeat + 1)) for repeat in range(5)]
    ours = median_time(
        lambda repeat: gdbench.sweep(dataset=(unseen[repeat], y), **settings), 5, patience=1.5
    )

    data, factor = (design, y), 1.0
    if work.given_qr:
        triangle = np.linalg.qr(np.column_stack(data), "r")
        data, factor = (triangle[:, :-1], triangle[:, -1]), len(triangle) / len(x)
    order = None
    if work.batch:
        drawn = batches(len(x), work.batch, "replace", 0)
        order = np.array(list(itertools.islice(drawn, work.steps)))
    arguments = jax.device_put((rates, jax_peer.layers_of(start, widths), *data, order))
    peer = jax_peer.sweeper(optimizer, work.model, widths, work.steps, factor)
    weights = np.asarray(peer(*arguments))
    theirs = median_time(lambda _: peer(*arguments), patience=1.5)
    # Near the optimum Adam amplifies rounding, by up to a step's length.
    slack = 1e-8 if optimizer == "gd" else 10 * top
    np.testing.assert_allclose(np.stack(found.weights), weights, rtol=1e-6, atol=slack)
    return ours, theirs, 4 * len(x) * size * work.steps * work.rates


@functools.cache
def blas_rate():
    a = np.ones((1500, 1500))
    return 2 * len(a) ** 3 / median_time(lambda _: a @ a, 5, patience=1.5)


def results(works=(*TUNED_SHAPES, *OTHER_SHAPES)):
    for work in works:
        both = {optimizer: compare(work, optimizer) for optimizer in jax_peer.OPTIMIZERS}
        worse = min(both, key=lambda name: both[name][1] / both[name][0])
        ours, theirs, operations = both.pop(worse)
        ((other, (other_ours, other_theirs, _)),) = both.items()
        note = f"{worse}; {other} {other_theirs / other_ours:.3g}×"
        if work.model != "linear" and not work.batch and operations > 1e10:
            note += f"; {operations / ours / blas_rate():.0%} of BLAS's rate"
        yield Result(
            str(work),
            "JAX" + " with the QR factor" * work.given_qr,
            ours,
            theirs,
            note,
        )
