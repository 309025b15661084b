"""Estimates against SciPy, rliable and worked examples; verdicts against their error rates."""

import numpy as np
import pandas as pd
import pytest
from rliable import metrics as rliable
from scipy import stats

from seedbed.experiments.analysis import statistics, verdicts
from seedbed.experiments.analysis.arms import Arm, Record
from seedbed.experiments.analysis.findings import answer
from seedbed.experiments.analysis.intervals import Interval, mean_interval
from seedbed.experiments.analysis.question import ask
from seedbed.experiments.analysis.scores import Metric

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: np.exp(rng.normal(size=size)),
    "two-peaked": lambda rng, size: (rng.random(size) < 0.8) + 0.1 * rng.normal(size=size),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)
NO_CURVE = pd.DataFrame({"step": []})


def arm(label, scores, env="Toy-v0"):
    records = [Record(str(k), NO_CURVE, scores={"score": x}) for k, x in enumerate(scores)]
    return Arm(label, env, records, label)


def test_the_standard_error_divides_by_n_minus_one():
    interval = mean_interval([1, 2, 3])
    assert (interval.estimate, interval.high - 2) == pytest.approx((2, 2.484), abs=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_t_intervals_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(0, 3, rng.integers(2, 30)), rng.normal(1, 1, rng.integers(2, 30))
    ours = statistics.mean_difference(a, b, 0.9).interval
    theirs = stats.ttest_ind(a, b, equal_var=False).confidence_interval(0.9)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs))
    ours = statistics.mean_of_differences(a[:2] - b[:2], 0.9).interval
    assert (ours.low, ours.high) == pytest.approx(
        tuple(stats.ttest_rel(a[:2], b[:2]).confidence_interval(0.9))
    )


@pytest.mark.parametrize("seed", range(20))
def test_point_estimates_agree_with_rliable(seed):
    rng = np.random.default_rng(seed)
    a, b = np.exp(rng.normal(size=(2, rng.integers(1, 20), rng.integers(1, 6)))).round(1)
    assert statistics.iqm(list(a.T)) == pytest.approx(rliable.aggregate_iqm(a))
    assert statistics.probability_of_improvement(list(a.T), list(b.T)) == pytest.approx(
        rliable.probability_of_improvement(a, b)
    )


def test_every_run_is_used_and_envs_weigh_the_same():
    arms = [arm(x, scores, env) for x in "ab" for env, scores in (("E", [0] * 3), ("F", [1] * 5))]
    [finding] = answer([(ask("a", "b", Metric("score"), anchors=(0, 1)), arms)], 0.95)
    side = finding.rows[-1].a
    assert (side.scored, side.mean, side.iqm) == pytest.approx((8, 0.5, 0.5))


def test_the_bootstrap_repeats_whatever_the_global_generator_does():
    scores = [np.array([0, 1, 2, 3, 4, 5, 6, 100.0])]
    first = statistics.iqm_interval(scores)
    np.random.seed(123)
    assert statistics.iqm_interval(scores) == first
    assert first.estimate == pytest.approx(3.5) and first.low < 3.5 < first.high


@pytest.mark.parametrize(
    ("low", "high", "expected", "note"),
    [
        (1.5, 3, "sscss", "meaningful gain"),
        (0.2, 3, "siisi", "size unsettled"),
        (0.2, 0.8, "scssc", "no meaningful difference"),
        (-0.5, 0.5, "icssc", "no meaningful difference"),
        (-0.8, -0.2, "ccssc", "no meaningful difference"),
        (-2, 0.5, "iciii", "meaningful gain ruled out"),
        (-2, 2, "iiiii", "size unsettled"),
        (-3, -0.2, "cciii", "meaningful gain ruled out"),
        (-3, -1.5, "ccccs", "meaningful gain ruled out"),
        (0, 1, "icisi", "meaningful gain ruled out"),
        (-1, 0, "cciii", "meaningful gain ruled out"),
    ],
)
def test_the_verdict_table(low, high, expected, note):
    """The initials of the verdicts on each test, in the manual's order, with a margin of 1."""
    interval = Interval((low + high) / 2, low, high)
    assert "".join(verdicts.verdict(interval, test, 1)[0] for test in verdicts.TESTS) == expected
    assert verdicts.size_note(interval, 1) == note


@pytest.mark.parametrize("test", verdicts.TESTS)
def test_a_narrower_interval_never_undoes_a_verdict(test):
    for a, b, c, d in np.sort(np.random.default_rng(0).uniform(-3, 3, (500, 4))):
        wide, narrow = (verdicts.verdict(Interval(b, *x), test, 1) for x in ((a, d), (b, c)))
        assert wide in ("inconclusive", narrow)


@pytest.mark.parametrize(
    ("test", "level", "expected"),
    [
        ("beats", 0.95, [17, 26, 64, 176]),
        ("matches", 0.90, [18, 28, 70, 191]),
        ("matches", 0.95, [23, 34, 86, 235]),
    ],
)
def test_seeds_needed_are_those_of_the_power_tables(test, level, expected):
    needed = []
    for size in (1.0, 0.8, 0.5, 0.3):  # in standard deviations
        gap = size if test == "beats" else 0
        difference = statistics.Difference(Interval(gap, -9, 9), 2.0, 2)
        needed.append(verdicts.seeds_needed(difference, test, size, level))
    assert needed == expected


def test_no_number_of_seeds_settles_a_gap_on_the_edge():
    difference = statistics.Difference(Interval(0, -1, 1), 2.0, 2)
    assert verdicts.seeds_needed(difference, "beats", None, 0.95) is None


@pytest.fixture
def without_power_calculation(monkeypatch):
    monkeypatch.setattr(verdicts, "seeds_needed", lambda *_: None)


@every_shape
@pytest.mark.parametrize(("seeds", "others"), [(10, 1), (32, 1), (10, 4)])
@pytest.mark.slow
def test_identical_arms_get_a_false_verdict_one_time_in_twenty_or_less(
    shape, seeds, others, without_power_calculation
):
    """With several comparisons, a false verdict on any of them counts."""
    rng, trials, false = np.random.default_rng(0), 1500, 0
    for _ in range(trials):
        arms = [arm(str(k), SHAPES[shape](rng, seeds)) for k in range(others + 1)]
        questions = [(ask("0", other.label, Metric("score")), arms) for other in arms[1:]]
        false += any(finding.verdict != "inconclusive" for finding in answer(questions, 0.95))
    assert (0.015 if others == 1 else 0.002) < false / trials < 0.065


@every_shape
def test_a_gap_as_large_as_the_margin_is_seldom_called_a_match(shape, without_power_calculation):
    rng, question = (
        np.random.default_rng(0),
        ask("a", "b", Metric("score"), test="matches", margin=2),
    )
    matches = 0
    for _ in range(1000):
        arms = [arm("a", SHAPES[shape](rng, 32) + 2), arm("b", SHAPES[shape](rng, 32))]
        matches += answer([(question, arms)], 0.95)[0].verdict == "supported"
    assert 5 < matches < 40


@every_shape
@pytest.mark.parametrize(("envs", "seeds"), [(2, 10), (5, 10), (3, 32)])
@pytest.mark.slow
def test_the_aggregate_interval_misses_a_true_zero_one_time_in_twenty_or_less(shape, envs, seeds):
    rng, trials, false = np.random.default_rng(0), 500, 0
    offsets = np.linspace(0, 1, envs)[:, None]
    for _ in range(trials):
        a, b = (list(SHAPES[shape](rng, (envs, seeds)) + offsets) for _ in range(2))
        interval = statistics.iqm_difference(a, b, 0.95, draws=500).interval
        false += not interval.low < 0 < interval.high
    assert 0.004 < false / trials < 0.07


def test_matches_or_beats_is_one_sided():
    found = [
        verdicts.verdict(Interval(0, low, high), "matches-or-beats", 1)
        for low, high in ((-0.9, 50), (-1.1, 0), (-3, -1))
    ]
    assert found == ["supported", "inconclusive", "contradicted"]


def test_differs_holds_on_either_side_of_the_margin():
    bounds = ((1.1, 5), (-5, -1.1), (-0.9, 0.9), (-2, 2))
    found = [verdicts.verdict(Interval(0, *pair), "differs", 1) for pair in bounds]
    assert found == ["supported", "supported", "contradicted", "inconclusive"]


def test_until_gives_the_first_step_at_a_level_or_the_budget():
    table = pd.DataFrame({"step": [10, 20, 30, 40], "x": [np.nan, 0.2, 0.9, 0.5]})
    arm = Arm("a", "e", [Record("0", table)], "")
    assert [Metric(f"until={x}:x").scores(arm)[0] for x in (-1, 0.9, 2)] == [20, 30, 40]
