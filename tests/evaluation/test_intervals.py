import mpmath
import numpy as np
import pytest

from d2necks.evaluation.intervals import critical_t, paired_difference


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 5, 9, 30, 201])
def test_five_percent_of_student_s_distribution_lies_beyond_the_critical_value(freedom):
    t = critical_t(freedom)
    beyond = mpmath.betainc(freedom / 2, 0.5, 0, freedom / (freedom + t * t), regularized=True)
    assert float(beyond) == pytest.approx(0.05, abs=1e-12)


def simulated(seeds, gain, noise="normal", trials=4000):
    """A seed moves both necks by 2 AP alike, and each by its own amount as well."""
    random = np.random.default_rng(seeds)
    shared = random.normal(28, 2, (trials, seeds))
    own = getattr(random, noise)(size=(2, trials, seeds))
    scores = (shared + gain + 1.2 * own[0]).tolist(), (shared + 0.6 * own[1]).tolist()
    return list(map(paired_difference, *scores))


@pytest.mark.parametrize(("seeds", "noise"), [(2, "normal"), (3, "normal"), (5, "normal"), (5, "gumbel")])
def test_the_interval_covers_a_known_difference_95_percent_of_the_time(seeds, noise):
    truth = 1.5 + (0.6 * np.euler_gamma if noise == "gumbel" else 0)
    covered = np.mean([low <= truth <= high for _, low, high in simulated(seeds, 1.5, noise)])
    assert covered == pytest.approx(0.95, abs=0.012 if noise == "normal" else 0.02)


def test_equal_necks_are_seldom_told_apart_and_unequal_ones_usually_are():
    equal, unequal = (np.mean([x.excludes_zero for x in simulated(5, gain, trials=2000)]) for gain in (0, -3))
    assert equal == pytest.approx(0.05, abs=0.015)
    assert unequal > 0.9  # Without the pairing it would be about a half.


def test_one_seed_or_no_difference_tells_nothing():
    assert paired_difference([30], [20]) == (10, None, None)
    assert not paired_difference([30], [20]).excludes_zero
    assert not paired_difference([0, 0], [0, 0]).excludes_zero
