"""Sorts trials into blocks that can advance together."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable

from gdbench import machine
from gdbench.engines.choice import engine_for
from gdbench.engines.engine import Block, Cohort, Engine, Trajectory
from gdbench.trials import Setup, Trial

_SECONDS_A_UNIT, _SECONDS_A_STEP = 5e-10, 1e-7


def _trajectories(trials: Iterable[Trial]) -> list[tuple[Setup, Trajectory]]:
    """By rising rate. Budgets share a run, unless the run depends on its budget."""
    found: dict[tuple[float, Setup, int], Trajectory] = defaultdict(dict)
    for trial in {trial.id: trial for trial in trials}.values():
        horizon = trial.iterations if trial.setup.needs_budget else 0
        found[trial.lr, trial.setup, horizon][trial.iterations] = trial
    return [(key[1], found[key]) for key in sorted(found, key=lambda key: key[0])]


def make_blocks(trials: Iterable[Trial], workers: int, skip: Container[str] = ()) -> list[Block]:
    """The longest first. Skipping trials does not change how the others are computed."""
    trajectories = _trajectories(trials)
    engines = {setup: engine_for(setup) for setup in dict(trajectories)}
    shared = {setup: engine.together(setup) for setup, engine in engines.items()}
    groups: dict[tuple[Engine, Hashable, frozenset[int]], list[Trajectory]] = defaultdict(list)
    for setup, trajectory in trajectories:
        groups[engines[setup], shared[setup], frozenset(trajectory)].append(trajectory)

    cohorts: dict[Engine, list[Cohort]] = defaultdict(list)
    for (engine, _, _), asked in groups.items():
        by_budgets = defaultdict(list)
        for trajectory in asked:
            if missing := {budget: t for budget, t in trajectory.items() if t.id not in skip}:
                by_budgets[frozenset(missing)].append(missing)
        cohorts[engine] += [Cohort(same, len(asked)) for same in by_budgets.values()]
    blocks = [block for e, own in cohorts.items() if own for block in e.blocks(own, workers)]
    return sorted(blocks, key=lambda block: -block.work)


def step_work(trial: Trial) -> float:
    """An estimate of one step of this trial among others, in a block's units."""
    cohort = Cohort([{trial.iterations: trial}], asked=100)
    return engine_for(trial.setup).blocks([cohort], 1)[0].step_work


def expected_seconds(trials: Iterable[Trial]) -> float:
    """A rough estimate of the time that running these trials takes, if none ends early."""
    blocks = make_blocks(trials, machine.cores())
    seconds = [
        block.work * _SECONDS_A_UNIT + block.budgets[-1] * _SECONDS_A_STEP for block in blocks
    ]
    shared = [own for own, block in zip(seconds, blocks, strict=True) if block.engine.is_compiled]
    return sum(seconds) - sum(shared) + max([sum(shared) / machine.cores(), *shared])
