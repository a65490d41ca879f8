"""The search and its policy, on made-up results whose truth is known."""

import math

import numpy as np
import pytest

from gdbench.facts import Limit
from gdbench.results.columns import LimitKind, blank
from gdbench.search import policy
from gdbench.search.policy import Standing
from gdbench.search.probes import Effort
from gdbench.search.rates import Rates, columns_of
from gdbench.search.search import Search

GRID = [float(f"{mark}e{power}") for power in range(-5, 2) for mark in (1, 2, 5)]
AMPLE, THRIFTY, IN_TURN = Effort(16, False), Effort(1, True), Effort(1, True, shares_steps=False)


def row(lr, loss=0.5, outcome="slow", seed=0, **others):
    stable = outcome in ("converged", "slow", "plateau")
    usual = {"lr": lr, "seed": seed, "iterations": 100, "tol": 1e-6, "target_loss": None}
    usual |= {
        "outcome": outcome,
        "stable": stable,
        "unstable_because": None if stable else "outcome",
    }
    usual |= {"start_loss": 2.0, "constant_loss": 1.0, "final_loss": loss, "timing": "shared"}
    return blank() | usual | {"epochs": 100, "gradient_evaluations": 100} | others


def pooled(*rows):
    return Rates.pooled(columns_of(rows), np.arange(len(rows)))


def chosen(*rows, **edge):
    rates = pooled(*rows)
    index = policy.recommended(rates, policy.NO_EDGE | edge)
    return None if index is None else rates.lr[index]


def valley(best, edge):
    """A network whose loss is least at `best`, and which fails from `edge(seed, budget)` up."""

    def run(seed, lr, budget):
        loss = min(0.1 + 0.05 * math.log(lr / best) ** 2, 1.5)
        return row(lr, loss, "slow" if lr < edge(seed, budget) else "non_finite", seed)

    return run


def searched(run, effort, limit=None, fresh=(3, 4)):
    search, asked = Search(GRID, [0, 1, 2], 100, limit or Limit(), effort), []
    for stage in (search.survey(), search.refine(), search.confirm(fresh)):
        rows = None
        try:
            while True:
                probes = stage.send(rows)
                asked += probes
                rows = [run(*probe[:3]) for probe in probes]
        except StopIteration:
            continue
    return search, asked


@pytest.mark.parametrize("effort", [AMPLE, THRIFTY, IN_TURN])
@pytest.mark.parametrize("seed", range(12))
def test_the_edge_and_the_best_rate_are_found(effort, seed):
    generator = np.random.default_rng(seed)
    best = 10 ** generator.uniform(-4, 0.5)
    edge = best * 10 ** generator.uniform(-0.2, 1.5)
    search, asked = searched(valley(best, lambda *_: edge), effort)
    assert search.edge["lr"] == pytest.approx(edge, rel=0.05 if effort.thrifty else 0.01)
    assert search.edge["stable_up_to"] < edge
    rate = search.recommended
    assert rate <= 0.9 * search.edge["lr"] and 1 / 2.3 < rate / min(best, 0.9 * edge) < 1.6
    assert {(rate, seed) for seed in range(3)} <= set(search.rows)
    assert [(p.seed, p.kept) for p in asked if p.budget == 300] == [(3, False), (4, False)]
    assert not effort.thrifty or len(asked) <= 32


@pytest.mark.parametrize("effort", [AMPLE, THRIFTY, IN_TURN])
def test_the_worst_seed_sets_the_edge(effort):
    search, _ = searched(valley(0.1, lambda seed, _: 0.03 if seed == 1 else 1), effort)
    assert search.edge["lr"] == pytest.approx(0.03, rel=0.05) and 0.01 < search.recommended < 0.028
    assert effort.thrifty or search.edge["highest"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("effort", [AMPLE, THRIFTY, IN_TURN])
@pytest.mark.parametrize(
    "fails", [lambda s, b: b > 100, lambda s, b: s == 4], ids=["later", "seed"]
)
def test_a_rate_that_does_not_hold_is_lowered(effort, fails):
    search, _ = searched(valley(0.1, lambda *run: 0.05 if fails(*run) else 1), effort)
    assert 0.01 < search.recommended < 0.05 <= min(search.edge["refuted"])
    assert all(check["stable"] for check in search.checks[search.recommended])


@pytest.mark.parametrize("effort", [AMPLE, THRIFTY, IN_TURN])
def test_a_rate_that_only_fails_later_is_not_recommended(effort):
    search, _ = searched(valley(0.1, lambda _, budget: 1 if budget == 100 else 0), effort)
    assert search.recommended is None


def test_a_fresh_seed_that_collapses_at_any_rate_does_not_lower_the_rate_for_ever():
    usual = valley(0.1, lambda *_: 1)
    search, _ = searched(
        lambda seed, lr, n: row(lr, 1, "collapsed", seed) if seed == 4 else usual(seed, lr, n),
        AMPLE,
    )
    assert search.recommended > 0.05


def test_trials_that_run_in_turn_stay_near_the_best_rate_and_the_edge():
    run = valley(0.02, lambda *_: 0.3)
    (_, few), (_, many) = searched(run, IN_TURN), searched(run, THRIFTY)
    assert len(few) < len(many) and all(1e-3 <= probe.lr <= 2 for probe in few)


def test_a_narrow_band_that_learns_is_found_between_the_rates_tried_first():
    def run(seed, lr, _):
        return row(
            lr, 0.1 if 0.003 < lr < 0.008 else 1.0, "slow" if lr < 0.008 else "collapsed", seed
        )

    assert 0.003 < searched(run, IN_TURN)[0].recommended < 0.008


def test_no_edge_is_sought_between_dead_networks():
    dead = lambda seed, lr, _: row(lr, 1.0, "slow" if lr < 0.3 else "collapsed", seed)  # noqa: E731
    search, asked = searched(dead, THRIFTY)
    assert search.edge["lr"] is None and search.recommended is None
    assert {probe.lr for probe in asked} <= set(GRID)


def test_the_search_checks_an_exact_limit_and_does_not_copy_it():
    """Theory says 0.1, runs fail from 0.13, and short ones show it only from 0.4."""

    def run(seed, lr, budget):
        found = valley(0.05, lambda *_: 0.13 if budget > 1000 else 0.4)(seed, lr, budget)
        past = {"stable": False, "unstable_because": "past_limit"}
        return found | past if found["stable"] and lr > 0.1 else found

    search, _ = searched(run, AMPLE, Limit(0.1, LimitKind.EXACT))
    assert search.edge["lr"] == pytest.approx(0.13, rel=0.002)


def test_the_top_rate_gives_way_only_to_a_near_one_below_a_near_failure():
    fails = {"outcome": "non_finite"}
    assert chosen(row(0.003, 0.11), row(0.03, 0.024), row(3, **fails)) == 0.03
    assert chosen(row(0.02, 0.11), row(0.03, 0.024), row(3, **fails)) == 0.03
    assert chosen(row(0.003, 0.11), row(0.03, 0.024), row(0.05, **fails)) == 0.03
    assert chosen(row(0.02, 0.11), row(0.03, 0.024), row(0.05, **fails)) == 0.02
    assert chosen(row(0.02, 0.11), row(0.03, 0.024), row(3, **fails), lr=0.032) == 0.02


def test_the_smallest_of_the_nearly_fastest_is_chosen():
    rows = [
        row(lr, 0, "converged", steps_to_tol=n) for lr, n in {1: 50, 2: 24, 3: 20, 4: 45}.items()
    ]
    assert chosen(*rows) == 2 and policy.good(pooled(*rows), policy.NO_EDGE, 1) == (1, 2)


def test_held_out_loss_decides_unless_it_is_nearly_the_same():
    def rows(*held_out):
        return [row(lr, 0.5 / lr, validation_loss=loss) for lr, loss in enumerate(held_out, 1)]

    assert chosen(*rows(0.3, 0.17, 1.41)) == 2 and chosen(*rows(0.3, 0.17, 0.171)) == 3
    assert policy.good(rates := pooled(*rows(0.3, 0.2, 0.17, 0.19, 1.41)), policy.NO_EDGE, 2) == (
        1,
        3,
    )
    assert policy.good(rates, policy.NO_EDGE | {"refuted": [4]}, 2) == (1, 2)


def test_what_does_not_beat_a_constant_or_leave_its_start_has_not_learned():
    assert chosen(row(1, 0.995)) is None and chosen(row(1, 0.98)) == 1
    assert chosen(row(1, 1.9995, optimum_loss=0.1)) is None and chosen(
        row(1, 1.9, optimum_loss=0.1)
    )
    noise = np.random.default_rng(0).normal(0, 0.1, 30)
    unknown = {"constant_loss": math.nan, "curve_loss": 2 + noise, "curve_steps": np.arange(30)}
    assert chosen(row(1, 1.9, **unknown)) is None and chosen(row(1, 1.0, **unknown)) == 1


def test_the_interval_that_learns_counts():
    rates = pooled(row(1, 2), row(2, 3, "oscillating"), row(3), row(4, 0.4), row(5, 9, "diverging"))
    assert (rates.main_interval, rates.first_unstable) == ((2, 3), 4)


def test_settings_are_compared_by_their_gradients():
    def converging(steps, evaluations):
        return Standing.of(
            [row(1, 0, "converged", steps_to_tol=steps, evaluations_to_tol=evaluations)]
        )

    line_search, plain = converging(5, 100), converging(40, 40)
    assert plain.beats(line_search, 2) and not plain.beats(line_search, 3)
    assert not line_search.beats(plain)
    curve = {"curve_steps": np.array([0, 10, 100]), "curve_loss": np.array([2, 0.6, 0.1])}
    costly = row(1, 0.1, gradient_evaluations=1000, **curve)
    assert Standing.of([row(1, 0.5)]).beats(Standing.of([costly], 100))


def test_a_tie_needs_overlapping_seeds():
    first, second, third = (Standing.of([row(1, a), row(1, a + 0.1)]) for a in (0.2, 0.25, 0.31))
    assert first.ties(second) and second.ties(first) and not first.ties(third)


def test_a_rate_must_have_been_run_on_every_seed():
    assert chosen(row(1, 0.5), row(1, 0.5, seed=1), row(2, 0.1)) == 1


def test_a_rate_just_above_a_failure_is_passed_over():
    assert chosen(row(1, outcome="oscillating"), row(2, 0.1), row(3, 0.2), row(4, 0.3)) == 3


def test_a_rate_that_ends_lowest_must_also_get_close_in_time():
    def near(lr, loss, steps):
        return row(lr, loss, optimum_loss=0.1, **{"steps_to_1e-1": steps})

    assert chosen(near(1, 0.11, 90), near(2, 0.12, 40), near(3, 0.13, 25)) == 2


def test_steps_are_the_worst_seeds():
    def converging(lr, steps):
        return [row(lr, 0, "converged", seed, steps_to_tol=n) for seed, n in enumerate(steps)]

    assert chosen(*converging(1, [10, 90]), *converging(2, [40, 50])) == 2
