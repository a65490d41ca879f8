"""The judge on curves whose verdicts are plain from how they were made."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest

from gdbench.errors import InputError
from gdbench.facts import Facts, Limit, Noise
from gdbench.results.columns import LimitKind
from gdbench.trace import Ending, Signal, Trace
from gdbench.verdict.curve import judge
from gdbench.verdict.judge import Judge

BUDGET = 800
T = np.arange(BUDGET + 1.0)
CHECKPOINTS = np.union1d(np.arange(0, BUDGET + 1, 25), [1, 2, 5, 13])
CONSTANT = 2.3
NETWORK = Facts(lower_bound=0.0, constant_loss=CONSTANT, rounding=2.0**-23)
QUADRATIC = Facts(0.0, 0.0, constant_loss=1.0, convex=True, can_collapse=False)
FUNCTION = Facts(optimum_loss=0.0)
LEARNS = 0.1 + 2.3 * np.exp(-T / 60)


def watch(losses, facts, *, norms=None, batches=None, cuts=(), rate=1.0, budget=None):
    """A judge that has seen the columns of `losses`, in stretches that begin at `cuts`."""
    losses, norms, batches = (
        None if series is None else np.reshape(series, (len(series), -1)).astype(float)
        for series in (losses, norms, batches)
    )
    runs, steps = losses.shape[1], np.arange(len(losses))
    checkpoints = CHECKPOINTS if facts.noise is Noise.UPDATES else None
    budget = budget or len(losses) - 1
    watching = Judge(budget, [facts] * runs, np.full(runs, rate), checkpoints)
    never = np.full(runs, np.inf)
    for own in np.split(steps, cuts):
        taken = own if checkpoints is None else np.intersect1d(own, checkpoints)
        others = (None if s is None else Signal(own, s[own]) for s in (norms, batches))
        watching.observe(
            Trace(np.arange(runs), Signal(taken, losses[taken]), never, never, *others)
        )
    return watching


def verdicts(losses, facts, spread=None, **signals):
    runs = np.size(losses) // len(losses)
    spreads = None if spread is None else np.full(runs, spread)
    ending = Ending(np.empty((runs, 0)), np.zeros(runs), output_spread=spreads)
    return watch(losses, facts, **signals).verdicts(ending)


def verdict(losses, facts, **signals):
    return verdicts(losses, facts, **signals)[0]


def said(found):
    assert found.stable == (found.unstable_because is None)
    return found.outcome, found.unstable_because


def noise(seed, size=0.03):
    return size * np.random.default_rng(seed).standard_normal(len(T))


def bump(step, height, fade=3.0):
    """A jump at `step` that then dies away."""
    return np.where(step <= T, height * np.exp(-abs(T - step) / fade), 0)


def towards(level, start, pace=5.0):
    return level + (start - level) * np.exp(-T / pace)


def random_curve(seed):
    """A mixture of falls, cycles, spikes, throws, growth and noise."""
    generator = np.random.default_rng(seed)
    maybe = lambda share: float(generator.random() < share)  # noqa: E731
    size = lambda low, high: 10 ** generator.uniform(low, high)  # noqa: E731
    curve = towards(generator.choice([0, 0.2, 2.3]), 2.5, size(0.5, 3.5))
    curve += maybe(0.2) * size(-3, 0.5) * (1 + np.sin(T * generator.uniform(0.1, 3)))
    for _ in range(3):
        curve += maybe(0.3) * bump(generator.integers(1, BUDGET), size(-1, 5), size(0, 2))
    curve += maybe(0.3) * bump(2, size(0, 5)) + maybe(0.15) * size(-6, 0) * 1.01**T
    return curve + maybe(0.4) * abs(noise(seed, size(-3, 0)))


RANDOM = np.column_stack([random_curve(seed) for seed in range(100)])
UNSOUND = "outcome"


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        (0.95**T, ("converged", None)),
        (0.999**T, ("slow", None)),
        (np.ones(len(T)), ("slow", None)),
        (towards(0.2, 1), ("plateau", None)),
        (towards(0.2, 1) + 0.004 * np.sin(T), ("plateau", None)),
        (towards(0.2, 1) + 0.008 * np.sin(T), ("oscillating", UNSOUND)),
        (0.995**T * (1 + np.cos(T / 3)) / 2 + 1e-3, ("slow", None)),
        (towards(0.2, 1, 50) + 0.1 * (-1) ** T * towards(1, 3, 200), ("oscillating", UNSOUND)),
        (0.9**T + bump(500, 5e-6), ("converged", None)),
        (0.9**T + bump(500, 2e-5), ("relapsed", UNSOUND)),
        (0.9**T + bump(170, 2e-5), ("converged", None)),
        (0.9**T + bump(210, 2e-5), ("relapsed", UNSOUND)),
        (1.000001**T, ("diverging", UNSOUND)),
        (0.9**T + 1e-9 * 1.01**T, ("diverging", UNSOUND)),
        (1.02**T * (1.1 + np.sin(T)), ("diverging", UNSOUND)),
        (towards(0.2, 1) + 1e3 * 1.5 ** (T - BUDGET), ("diverging", UNSOUND)),
        (towards(1.005, 1, 100), ("plateau", "above_start")),
        (0.9**T + bump(1, 1e6, 100), ("slow", "above_start")),
        (0.9**T + bump(1, 1e6, 100) * (1.2 + np.sin(T)), ("oscillating", UNSOUND)),
        (0.9**T + bump(1, 900), ("converged", None)),
        (0.9**T + bump(1, 1100), ("converged", "overshoot")),
        (towards(1e-7, 1e-9), ("converged", None)),
        (np.where(T == 400, np.inf, 0.9**T), ("non_finite", UNSOUND)),
        (np.where(T == BUDGET, np.nan, 0.9**T), ("non_finite", UNSOUND)),
    ],
)
def test_outcomes_on_a_convex_problem(losses, expected):
    assert said(verdict(losses, QUADRATIC)) == expected


@pytest.mark.parametrize("way", ["exact", "checkpoints", "batch losses"])
@pytest.mark.parametrize(
    ("losses", "outcomes"),
    [
        pytest.param(LEARNS, "slow plateau", id="learns"),
        pytest.param(LEARNS + bump(700, 3), "slow plateau", id="spike"),
        pytest.param(LEARNS + bump(2, 300), "slow plateau", id="catapult"),
        pytest.param(LEARNS + 0.2 * np.sin(T / 7) ** 2, "slow plateau", id="edge of stability"),
        pytest.param(towards(0.1, 0.3) + 1e-5 * T, "slow plateau", id="creeps up under decay"),
        pytest.param(2.8 - 1e-6 * T, "slow", id="has not left its start"),
        pytest.param(towards(2.25, 2.8, 50), "slow plateau", id="little to learn"),
        pytest.param(towards(2.1, 2.4) + bump(2, 1), "slow plateau", id="little, after a bump"),
        pytest.param(towards(2.3, 2.4) + bump(700, 3), "slow plateau", id="little, and a spike"),
        pytest.param(towards(0, 2.8, 1500) + bump(2, 30), "slow", id="thrown, and learning"),
        pytest.param(towards(2.3, 2.8) + bump(2, 2), "collapsed", id="thrown"),
        pytest.param(towards(2.15, 2.8) + bump(2, 6), "collapsed", id="thrown hard"),
        pytest.param(towards(1.95, 2.8) + bump(2, 30), "collapsed", id="a few units survive"),
        pytest.param(np.where(T < 500, LEARNS, 2.3), "collapsed", id="learns, and dies"),
        pytest.param(np.where(T < 400, LEARNS, 1.3), "oscillating", id="loses half"),
        pytest.param(LEARNS + 0.01 * 1.01**T, "diverging", id="grows"),
    ],
)
def test_outcomes_of_a_network_however_its_randomness_is_written(losses, outcomes, way):
    for seed in range(3):
        batches = losses * np.exp(noise(seed))
        if way == "exact":
            found = verdict(losses, NETWORK)
        elif way == "checkpoints":
            found = verdict(losses, NETWORK._replace(noise=Noise.UPDATES), batches=batches)
        else:
            found = verdict(batches, NETWORK._replace(noise=Noise.LOSSES))
        assert found.outcome in outcomes.split()
        assert found.stable == outcomes.startswith("slow")


def test_a_network_collapses_when_it_is_blind_or_frozen_and_has_no_skill():
    at_constant, alive, frozen = towards(CONSTANT, 2.8), np.ones(len(T)), 1.0 * (T < 700)
    assert verdict(at_constant, NETWORK, spread=1e-4, norms=alive * 1e-9).stable
    assert verdict(at_constant, NETWORK, norms=1.0 * (T < BUDGET - 5)).stable
    for signals in ({"spread": 0.0}, {"spread": 1e-7}, {"norms": frozen}, {"norms": 0 * alive}):
        assert verdict(at_constant, NETWORK, **signals).outcome == "collapsed"
        assert verdict(np.full(len(T), 2.8), NETWORK, **signals).outcome == "collapsed"
        assert verdict(towards(1.9, 2.8), NETWORK, **signals).stable
        assert verdict(at_constant, NETWORK._replace(can_collapse=False), **signals).stable
        assert verdict(at_constant, NETWORK._replace(target_loss=2.35), **signals).stable
        assert verdict(at_constant, NETWORK._replace(optimum_loss=2.2999), **signals).stable


def test_a_fall_from_a_throw_is_no_hope_where_the_outputs_hardly_differ():
    losses = towards(2.3, 9) + bump(2, 300, 180)
    assert verdict(losses, NETWORK, spread=0.3).outcome == "slow"
    assert verdict(losses, NETWORK, spread=1e-3).outcome == "collapsed"


def test_a_cycle_is_a_fault_by_its_size_and_its_noise():
    cycle, noisy = towards(0.1, 2.4) + 0.7 * (1 + np.sin(T)), NETWORK._replace(noise=Noise.UPDATES)
    assert said(verdict(cycle + bump(BUDGET, -0.6), NETWORK)) == ("oscillating", UNSOUND)
    dips = towards(0.5, 2.4) - 0.4 * (T == 100)
    assert verdict(dips, noisy).stable
    assert verdict(dips / 2.3, QUADRATIC._replace(noise=Noise.UPDATES)).stable
    assert not verdict(dips / 2.3, QUADRATIC).stable


def test_a_function_that_creeps_up_or_down_has_reached_a_plateau():
    assert said(verdict(towards(0.1, 1) + 1e-6 * T, Facts())) == ("plateau", None)
    assert said(verdict(towards(0.1, 1, 50), Facts())) == ("plateau", None)
    assert said(verdict(towards(0.1, 1) + 1e-4 * T, Facts())) == ("diverging", UNSOUND)


def test_a_wobble_on_the_way_down_to_a_constants_loss_is_no_fault():
    losses = towards(2.5, 9, 20) + 0.01 * np.sin(T)
    assert verdict(losses, NETWORK._replace(lower_bound=math.nan)).stable


def test_wild_batch_losses_do_not_hide_that_a_network_is_far_worse_than_a_constant():
    batches = np.append(2.4, np.random.default_rng(0).chisquare(1, BUDGET) * 5)
    assert not verdict(batches, NETWORK._replace(noise=Noise.LOSSES), spread=0.5).stable
    checkpoints = np.where(T > 0, 3 + 100 * np.exp(-T / 200), 2.4)
    found = verdict(checkpoints, NETWORK._replace(noise=Noise.UPDATES), batches=batches * 3)
    assert not found.stable


def test_a_lucky_first_batch_makes_no_overshoot():
    losses = np.array([0.5, 0.6, 0.9, 0.501, 0.7, 1.5, 0.8, 1.1, 0.55, 1.2, 0.4999, 0.9])
    assert judge(losses).stable


@pytest.mark.parametrize("shape", ["half zeros", "even"])
def test_the_noise_of_a_blow_up_does_not_excuse_it(shape):
    generator = np.random.default_rng(0)
    batches = generator.uniform(0, 2, len(T))
    if shape == "half zeros":
        batches = generator.exponential(2, len(T)) * generator.integers(0, 2, len(T))
    batches[5] = 0
    for mean in (0.1, 15, 500, 5e4):
        losses, checkpoints = np.where(T > 0, mean * batches, 0.7), np.where(T > 0, mean, 0.7)
        assert judge(losses).stable == (mean < 1)
        for facts in (Facts(), NETWORK._replace(constant_loss=0.7)):
            found = verdict(checkpoints, facts._replace(noise=Noise.UPDATES), batches=losses)
            assert found.stable == verdict(losses, facts._replace(noise=Noise.LOSSES)).stable
            assert found.stable == (mean < 1)


def test_a_lucky_first_batch_makes_no_collapse():
    for seed in range(20):
        losses = towards(1.2, 15, 10) * np.random.default_rng(seed).chisquare(4, len(T)) / 4
        losses[0] = 2
        assert judge(losses).stable


def test_a_measured_start_tells_a_lucky_batch_from_a_rise():
    losses = np.random.default_rng(0).chisquare(1, len(T))
    sampled = Facts(noise=Noise.LOSSES)
    for start, ceiling, stable in ((0.01, 4.0, True), (0.3, 0.3, False)):
        losses[0] = start
        assert verdict(losses, sampled._replace(start_ceiling=ceiling)).stable == stable


def test_the_noise_of_a_high_start_is_no_throw():
    falls = towards(CONSTANT, 1000)
    assert verdict(falls + bump(1, 200), NETWORK, spread=1e-3).stable
    for seed in range(10):
        batches = falls * np.exp(noise(seed, 0.2))
        assert verdict(batches, NETWORK._replace(noise=Noise.LOSSES), spread=1e-3).stable


def test_a_fine_tuned_model_that_comes_back_from_a_throw_has_not_collapsed():
    losses = 1e-4 * np.random.default_rng(0).lognormal(0, 1, len(T)) + bump(2, 5)
    assert judge(losses).outcome != "collapsed"


@pytest.mark.parametrize("batches", [2, 12, 30])
def test_batches_in_a_fixed_order_are_no_oscillation(batches):
    swing = 1 + 0.8 * np.cos(2 * np.pi * T / batches)
    sampled = Facts(noise=Noise.LOSSES)
    for facts in (sampled._replace(start_ceiling=8.0), sampled._replace(constant_loss=CONSTANT)):
        for trend in (np.full(len(T), CONSTANT), LEARNS):
            assert verdict(trend * swing, facts).stable


@pytest.mark.parametrize("batches", [12, 160])
def test_the_final_loss_averages_whole_passes(batches):
    losses = 1 + 0.5 * np.cos(2 * np.pi * T / batches) + noise(0, 1e-3)
    found = verdict(losses, NETWORK._replace(noise=Noise.LOSSES, pass_length=batches))
    assert found.stable and found.final_loss == pytest.approx(1, abs=1e-3)


def test_a_network_that_did_well_a_moment_ago_is_bouncing():
    losses = towards(1.4, 2.4) + bump(BUDGET, 0.9)
    assert said(verdict(losses, NETWORK, spread=0.5)) == ("oscillating", UNSOUND)


def test_a_loss_that_falls_without_bound_is_diverging_and_one_that_leaves_a_saddle_is_not():
    assert verdict(-(1.1**T), Facts()).outcome == "diverging"
    assert said(verdict(-(1.1 ** (T - BUDGET)), Facts())) == ("slow", None)


def test_a_run_that_rests_at_the_optimum_is_not_oscillating():
    assert verdict(0.9**T - bump(20, 0.8), FUNCTION).outcome == "converged"
    single = (1.1 + 1e-6 * 0.9**T + 1e-7 * (T % 3)).astype(np.float32)
    assert verdict(single, Facts(optimum_loss=1.1)).stable


def test_a_relapse_needs_a_stay_and_with_noise_a_larger_burst():
    noisy = QUADRATIC._replace(noise=Noise.UPDATES)
    assert said(verdict(0.5**T + 5e-5 * (T == 500), noisy)) == ("converged", None)
    assert verdict(0.5**T + 2e-4 * (T == 500), noisy).relapse_step == 500
    # Momentum swings through the optimum early on.
    assert said(verdict(0.01**T + 1e-3 * (T == 12), QUADRATIC)) == ("converged", None)


def test_a_run_that_ends_in_a_spike_has_not_recovered():
    assert said(verdict(LEARNS + bump(BUDGET, 1.7), NETWORK)) == ("oscillating", UNSOUND)


def test_overshoot_is_measured_from_the_larger_of_the_start_and_a_constant():
    near_optimum = 1e-5 * 0.99**T
    assert verdict(near_optimum + bump(1, 2000), NETWORK).stable
    assert verdict(near_optimum + bump(1, 2600), NETWORK).unstable_because == "overshoot"
    assert verdict(100 * 0.9**T + bump(1, 9e4), NETWORK).stable
    assert verdict(near_optimum + bump(1, 1), FUNCTION).unstable_because == "overshoot"
    assert verdict(near_optimum + bump(1, 1), FUNCTION._replace(untrained_loss=1.0)).stable


def test_an_overshoot_between_checkpoints_counts_and_one_bad_batch_does_not():
    facts = NETWORK._replace(noise=Noise.UPDATES)
    found = verdict(LEARNS, facts, batches=LEARNS + bump(30, 1e4, 2))
    assert found.unstable_because == "overshoot"
    found = verdict(LEARNS, facts, batches=LEARNS + 1e4 * (T == 30))
    assert found.stable and found.peak_loss == found.curve_loss.max() > 1e4


@pytest.mark.parametrize(
    ("losses", "limit", "because"),
    [
        (0.9**T + bump(1, 1e5), Limit(1.1, LimitKind.EXACT), None),
        (0.9**T + bump(1, 1e5), Limit(1.1, LimitKind.SAFE_BOUND), "overshoot"),
        (0.9**T + bump(1, 1e5), Limit(0.9, LimitKind.EXACT), "overshoot"),
        (0.9**T, Limit(1.0, LimitKind.EXACT), "past_limit"),
        (0.9**T, Limit(0.9, LimitKind.MEAN_SQUARE), None),
    ],
)
def test_only_an_exact_limit_overrules_the_run(losses, limit, because):
    assert verdict(losses, QUADRATIC._replace(limit=limit)).unstable_because == because


def test_convergence_does_not_hang_on_an_absurd_start():
    stuck, solved = towards(1e12, 2e19, 0.1), towards(0, 2e19, 1)
    for facts in (Facts(), FUNCTION, FUNCTION._replace(untrained_loss=8.0)):
        found = verdict(stuck, facts)
        assert found.outcome != "converged" and math.isnan(found.steps_to_tol)
        assert verdict(solved, facts).outcome == "converged"
    assert verdict(1e12 * 0.98**T, FUNCTION._replace(untrained_loss=1e12)).outcome == "converged"


def test_a_negative_loss_shows_that_zero_is_no_floor():
    found = verdict(towards(-3, 1), Facts())
    assert said(found) == ("plateau", None)
    assert np.isnan([found.gap, found.steps_to_tol, found.first_tol_step]).all()
    assert verdict(towards(-3, 1), Facts(optimum_loss=-4.0)).gap == pytest.approx(1 / 5)
    assert verdict(towards(3, 4), NETWORK._replace(lower_bound=1.3)).gap == pytest.approx(1.7)


def test_a_spike_after_the_target_is_a_relapse_only_if_it_lasts():
    facts = NETWORK._replace(target_loss=0.2)
    assert said(verdict(LEARNS + bump(600, 1), facts)) == ("converged", None)
    found = verdict(LEARNS + 0.2 * (T >= 600), facts)
    assert (found.outcome, found.relapse_step) == ("relapsed", 600)
    assert verdict(LEARNS + 0.11 * (T >= 600), facts).stable
    assert verdict(0.9**T + 1e-3 * (T >= 600), NETWORK).stable


@pytest.mark.parametrize("rough", [0, 1])
@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_spikes_are_counted_and_kept_in_the_curve(count, rough):
    generator = np.random.default_rng(count)
    steps = generator.permutation(np.arange(130, 760, 60))[:count]
    losses = LEARNS + rough * noise(count, 0.01)
    for step in steps:
        # Two steps up, a wobble, and a slow way down are one spike.
        losses += bump(step - 1, 0.8) + bump(step, 1.5) + bump(step + 3, 0.3)
    found = verdict(losses, NETWORK._replace(noise=Noise.LOSSES), norms=T + 0.5)
    assert found.spikes == count
    assert {*steps, *(steps - 2)} <= set(found.curve_steps)
    kept = found.curve_loss[found.curve_steps.searchsorted(steps)]
    np.testing.assert_array_equal(kept, losses[steps])
    np.testing.assert_array_equal(found.curve_gradient_norm, found.curve_steps + 0.5)
    assert found.peak_loss == losses.max() == found.curve_loss.max()


def test_a_spike_shows_soon_after_a_wild_start():
    losses = towards(0.16, 2.3) + bump(3, 2e3)
    losses[150:155] += [0.05, 0.12, 0.4, 0.6, 1.8]
    found = verdict(losses, NETWORK)
    assert found.spikes == 1 and losses[154] in found.curve_loss


def test_of_many_spikes_the_curve_keeps_the_largest():
    steps = np.arange(20, BUDGET, 40)
    heights = np.where(np.isin(steps, [20, 420, 740]), 0.3, 0.2)
    found = verdict(towards(0.1, 0.3) + sum(map(bump, steps, heights)), NETWORK)
    assert found.spikes == len(steps)
    assert {20, 420, 740} <= set(found.curve_steps)


def test_noise_cycles_and_specks_are_not_spikes():
    sampled = NETWORK._replace(noise=Noise.LOSSES)
    noisy = np.column_stack([LEARNS + noise(seed, 0.1) for seed in range(40)])
    assert sum(found.spikes for found in verdicts(noisy, sampled)) == 0
    for losses in (LEARNS + 0.3 * np.sin(T), 0.9**T + bump(500, 1e-3), 2.3 + 1e-7 * (T == 500)):
        assert verdict(losses, NETWORK).spikes == 0


def test_every_number_against_the_whole_curve():
    losses = RANDOM * (RANDOM > 1e-9) + 0.5
    facts = QUADRATIC._replace(optimum_loss=0.5, constant_loss=2.0, tol=1e-5)
    for own, found in zip(losses.T, verdicts(losses, facts), strict=True):
        assert (found.start_loss, found.final_loss) == (own[0], own[-1])
        assert (found.best_loss, found.peak_loss) == (own.min(), own.max())
        assert found.gap == pytest.approx((own[-1] - 0.5) / 2)
        expected = []
        for gap in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5):
            since = np.flatnonzero(own > 0.5 + 2 * gap)[-1] + 1
            expected.append(since if since <= BUDGET else np.nan)
        np.testing.assert_array_equal([*found.steps_to_levels, found.steps_to_tol], expected)
        within = np.flatnonzero(own <= 0.5 + 2e-5)
        np.testing.assert_equal(found.first_tol_step, within[0] if len(within) else np.nan)
        np.testing.assert_array_equal(found.curve_loss, own[found.curve_steps])
        assert own.max() in found.curve_loss and (np.diff(found.curve_steps) > 0).all()
        assert not len(found.curve_gradient_norm)


EVERY_KIND = [
    facts._replace(noise=kind, rounding=2.0**-52)
    for facts, kind in itertools.product((QUADRATIC, NETWORK, FUNCTION, Facts()), Noise)
]


@pytest.mark.parametrize("facts", EVERY_KIND)
def test_a_verdict_depends_neither_on_the_cuts_nor_on_the_other_runs(facts):
    losses = RANDOM[:, :21].copy()
    losses[300, 3], losses[500:, 4] = np.inf, np.nan
    signals = {
        "norms": losses**2,
        "batches": losses * 1.1 if facts.noise is Noise.UPDATES else None,
    }
    whole = verdicts(losses, facts, **signals)
    cuts = [1, 2, 3, *np.sort(np.random.default_rng(0).choice(np.arange(4, BUDGET), 20, False))]
    np.testing.assert_equal(verdicts(losses, facts, cuts=cuts, **signals), whole)
    for run in range(0, 21, 3):
        own = {name: None if s is None else s[:, run] for name, s in signals.items()}
        np.testing.assert_equal(verdict(losses[:, run], facts, **own), whole[run])


@pytest.mark.parametrize("kind", [Noise.NONE, Noise.LOSSES])
def test_what_follows_the_budget_does_not_count(kind):
    losses, facts = RANDOM[:, :30], NETWORK._replace(noise=kind)
    longer = verdicts(losses, facts, budget=333, norms=losses, cuts=[200, 400])
    np.testing.assert_equal(longer, verdicts(losses[:334], facts, norms=losses[:334]))


@pytest.mark.parametrize("facts", EVERY_KIND[3:])
@pytest.mark.parametrize(("unit", "added"), [(2.0**-40, 0), (2.0**40, 0), (1, 128), (8, -1e4)])
def test_stability_depends_neither_on_units_nor_on_an_added_constant(facts, unit, added):
    names = ("optimum_loss", "lower_bound", "constant_loss")
    moved = facts._replace(**{name: getattr(facts, name) * unit + added for name in names})
    expected = [(found.stable, found.spikes) for found in verdicts(RANDOM, facts)]
    assert [(v.stable, v.spikes) for v in verdicts(RANDOM * unit + added, moved)] == expected
    assert 0.2 < np.mean([stable for stable, _ in expected]) < 0.8


@pytest.mark.parametrize("facts", EVERY_KIND)
def test_a_run_that_is_beyond_saving_ends_unstable(facts):
    stable = np.array([found.stable for found in verdicts(RANDOM, facts)])
    for seen in (3, 20, 300, 700):
        lost = watch(RANDOM[:seen], facts, budget=BUDGET).beyond_saving()
        assert not (lost & stable).any()


def test_which_runs_are_beyond_saving():
    early = np.column_stack([LEARNS + bump(2, top) for top in (300, 1e4, 1e12, np.inf)])[:4]
    for facts, lost in [
        (NETWORK, [False, True, True, True]),
        (Facts(), [False, False, True, True]),
        (QUADRATIC._replace(limit=Limit(2.0, LimitKind.EXACT)), [False, False, False, True]),
    ]:
        assert watch(early, facts, budget=BUDGET).beyond_saving().tolist() == lost
    assert watch((0.9**T + bump(300, 1e-3))[:301], QUADRATIC, budget=BUDGET).beyond_saving().all()


def test_runs_that_a_trace_leaves_out_or_repeats():
    losses, never = RANDOM[:, :3].copy(), np.full(3, np.inf)
    losses[100:, 1], nan_step = np.nan, np.array([np.inf, 100, np.inf])
    watching = Judge(BUDGET, [NETWORK._replace(noise=Noise.LOSSES)] * 3, np.ones(3), None)
    steps = np.arange(BUDGET + 1)
    for own, runs, lost in ((steps[:90], [0, 1, 2], never), (steps[90:], [2, 0, 2], nan_step)):
        watching.observe(Trace(np.array(runs), Signal(own, losses[own][:, runs]), lost, lost))
    first, second, third = watching.verdicts(Ending(np.empty((3, 0)), np.zeros(3)))
    alone = verdicts(losses[:, [0, 2]], NETWORK._replace(noise=Noise.LOSSES))
    np.testing.assert_equal([first, third], alone)
    assert (second.outcome, second.nan_step, second.non_finite_step) == ("non_finite", 100, 100)
    assert np.isnan(second.final_loss)


def test_memory_does_not_grow_with_the_budget():
    def held(stretches):
        tracemalloc.start()
        watching = Judge(stretches * 1000, [Facts(noise=Noise.LOSSES)], np.ones(1), None)
        for steps in (np.arange(1000) + 1000 * k for k in range(stretches)):
            signal, never = Signal(steps, 1.0 + (steps[:, None] % 97 == 0)), np.full(1, np.inf)
            watching.observe(Trace(np.arange(1), signal, never, never, signal))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    held(1)
    assert held(100) < 2 * held(2)


NOISES = {
    "normal": lambda generator, n: 1 + 0.05 * generator.standard_normal(n),
    "log-normal": lambda generator, n: generator.lognormal(0, 0.5, n),
    "squares of one row": lambda generator, n: generator.chisquare(1, n),
}


@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("length", [40, 1000])
def test_noise_is_no_fault_in_a_recorded_curve_and_no_excuse(kind, length):
    generator, time = np.random.default_rng(0), np.linspace(0, 1, length)

    def share_stable(shape):
        return np.mean([judge(shape * NOISES[kind](generator, length)).stable for _ in range(30)])

    # One row's square is often a tenth of its mean, so a run that learns nothing may seem to rise.
    assert share_stable(np.ones(length)) >= (0.7 if kind == "squares of one row" else 0.9)
    assert share_stable(0.1 + np.exp(-8 * time)) >= 0.85
    assert share_stable(np.exp(8 * time)) <= 0.1
    assert share_stable(np.where(time < 0.5, 0.1 + np.exp(-8 * time), 100)) <= 0.1
    assert share_stable(np.where(time > 0, 200 + 3000 * np.exp(-8 * time), 1)) <= 0.3


@pytest.mark.parametrize(
    ("losses", "outcome"),
    [
        ([2, 1], "slow"),
        ([1, 2], "diverging"),
        ([math.nan], "non_finite"),
        ([2.3, 1.2, 0.8, 0.9, 0.6, 0.55, 0.6, 0.5], "slow"),
        (0.9**T, "converged"),
        (np.append(3, 1 + 0.5 * (-1) ** T), "oscillating"),
        (np.where(T < 300, LEARNS, 2.4) + noise(0), "collapsed"),
        (2.3 + bump(2, 30) + noise(0), "collapsed"),
        (2.3 + bump(400, 30) + noise(0), "slow"),
        (1 + T / 300 + noise(0, 0.1), "diverging"),
    ],
)
def test_a_recorded_curve(losses, outcome):
    assert (
        judge(losses).outcome == judge(iter(losses), 7 * np.arange(len(losses))).outcome == outcome
    )


def test_a_smooth_curve_is_read_exactly_and_a_rough_one_is_averaged():
    smooth = judge(0.9**T)
    assert (smooth.final_loss, smooth.steps_to_tol) == ((0.9**T)[-1], 132)
    rough = LEARNS + noise(0, 0.2)
    found = judge(rough)
    assert found.final_loss == found.curve_loss[-1] == pytest.approx(rough[-32:].mean())


def test_a_recorded_curve_keeps_its_own_steps():
    found = judge([3, 2, 9, 9, 1, math.inf, math.nan], [49, 99, 149, 199, 149, 500, 10**9])
    assert found.curve_steps.tolist() == [49, 99, 149, 500, 10**9]
    assert (found.peak_loss, found.non_finite_step, found.nan_step) == (3, 500, 10**9)


def test_a_gradient_that_ends_as_nan_shows_what_the_logger_hid():
    losses, norms = np.where(T < 500, LEARNS, 0), np.where(T < 500, 1, np.nan)
    found = judge(losses, 10 * T, gradient_norms=norms)
    assert (found.outcome, found.non_finite_step) == ("non_finite", 5000)
    assert judge(LEARNS, gradient_norms=np.where(T % 100 == 0, np.inf, 1)).stable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([[]], "two steps or more, and got 0"),
        ([[1.0]], "two steps or more, and got 1"),
        ([["high", "low"]], "losses must be a list of numbers"),
        ([None], "losses must be a list of numbers"),
        ([np.ones((3, 2))], r"shape \(3, 2\)"),
        ([[3, 2, 1], [0, 1]], "3 losses and 2 steps"),
        ([[3, 2], [0, math.nan]], "steps must be whole numbers"),
    ],
)
def test_a_curve_that_cannot_be_judged(arguments, message):
    with pytest.raises(InputError, match=message):
        judge(*arguments)


@pytest.mark.parametrize(
    ("recheck", "final", "reason"),
    [((0.5, 0), 0.5, None), ((1, 0), 1, None), ((1, 0.6), 0.5, None), ((4, 0), 4, "above_start")],
)
def test_a_recheck_overrules_batches_that_flatter(recheck, final, reason):
    facts = NETWORK._replace(noise=Noise.LOSSES, start_ceiling=2.6)
    ending = Ending(np.empty((1, 0)), np.zeros(1), recheck=np.array([recheck]))
    (found,) = watch(towards(0.5, 2.4) + noise(0, 0.02), facts).verdicts(ending)
    assert found.unstable_because == reason and found.final_loss == pytest.approx(final, abs=0.05)
