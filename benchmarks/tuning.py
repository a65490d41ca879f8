"""The rate that each tool picks, trained in a plain loop on seeds that no tool has seen."""

import contextlib
import functools
import io
import logging
import math
import statistics
import tempfile
import time
import warnings

import lightning
import numpy as np
import optuna
import torch
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader, TensorDataset
from torch_lr_finder import LRFinder

import gdbench
from benchmarks.measure import seconds, timed
from benchmarks.tasks import BATCH, STEPS, tasks, train

HEADER = (
    "| Task | Best held-out loss | gdbench | gdbench's first answer | torch-lr-finder | Lightning "
    "| Optuna matches the first answer | Optuna matches gdbench |\n" + "|---" * 8 + "|"
)
GRID, FRESH_SEEDS, MOST_TRIALS = np.geomspace(1e-4, 1, 13), (100, 101, 102), 40
# A pick does as well as gdbench's if it is short of it by less than this share of the best gain.
AS_WELL = 0.005
# Optuna's first ten trials are random, so one search says little.
SAMPLER_SEEDS = range(5)


def loader(task):
    return DataLoader(TensorDataset(*task.train), BATCH, shuffle=True)


def ours(task, **options):
    problem = gdbench.TorchModel(task.build, task.loss, *task.train, validation=task.held_out)
    settings = {"optimizer": "adam", "iterations": STEPS, "batch_size": BATCH}
    return gdbench.advise(problem=problem, **settings, **options).recommended["lr"]


def first_answer(task):
    """What a time budget that is spent at once leaves."""
    return ours(task, minutes=1e-6)


def lr_finder(task):
    """Its suggestion: the steepest fall of the smoothed loss."""
    torch.manual_seed(0)
    model = task.build()
    finder = LRFinder(model, torch.optim.Adam(model.parameters(), 1e-7), task.loss)
    finder.range_test(loader(task), end_lr=10, num_iter=100)
    rates, losses = (finder.history[key][10:-5] for key in ("lr", "loss"))
    return rates[np.gradient(losses).argmin()]


def lightning_lr_find(task):
    class Learner(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.lr = task.build(), 1e-3

        def training_step(self, batch):
            return task.loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.lr)

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        trainer = lightning.Trainer(default_root_dir=folder, accelerator="cpu", **quiet)
        return Tuner(trainer).lr_find(Learner(), loader(task)).suggestion()


def optuna_picks(task, seed):
    """Yields the seconds spent and the best rate so far, after each trial."""

    def objective(trial):
        lr = trial.suggest_float("lr", 1e-5, 1, log=True)
        for look, loss in enumerate(train(task, lr, 0, looks=10)):
            trial.report(loss, look)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    sampler, spent = optuna.samplers.TPESampler(seed=seed), 0
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner())
    for _ in range(MOST_TRIALS):
        started = time.perf_counter()
        study.optimize(objective, n_trials=1)
        spent += time.perf_counter() - started
        yield spent, study.best_params["lr"]


def compare(task):
    @functools.cache
    def held_out(lr):
        return statistics.mean(next(train(task, lr, seed)) for seed in FRESH_SEEDS)

    best = min(map(held_out, GRID))

    def share(lr):
        return (task.constant_loss - held_out(lr)) / (task.constant_loss - best)

    def cell(elapsed, lr):
        return f"{share(lr):.1%} at {lr:.2g}, {seconds(elapsed)}"

    def times_to_match(rates, seed):
        """When one search first does as well as each rate; infinity if it never does."""
        times = dict.fromkeys(rates, math.inf)
        for spent, lr in optuna_picks(task, seed):
            matched = [rate for rate in rates if share(lr) >= share(rate) - AS_WELL]
            times |= {rate: min(times[rate], spent) for rate in matched}
            if max(times.values()) < math.inf:
                break
        return times

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        picks = [timed(tool, task) for tool in (ours, first_answer, lr_finder, lightning_lr_find)]
    rates = picks[1][1], picks[0][1]
    searches = [times_to_match(rates, seed) for seed in SAMPLER_SEEDS]
    matches = [spread([times[rate] for times in searches]) for rate in rates]
    cells = [task.name, f"{best:.3g}", *(cell(*pick) for pick in picks), *matches]
    return f"| {' | '.join(cells)} |"


def spread(times):
    """The median, and the range."""
    least, median, most = (
        seconds(value) if value < math.inf else "never"
        for value in (min(times), statistics.median(times), max(times))
    )
    return f"{median} ({least} to {most})"


def results():
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    every = tasks()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        for tool in (ours, lr_finder, lightning_lr_find):  # Imports and compiling are not timed.
            tool(every[1])
    yield from map(compare, every)
