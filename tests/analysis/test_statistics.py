import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ivim_bnnet.analysis import statistics
from ivim_bnnet.analysis.statistics import (
    difference,
    find_outliers,
    limits_of_agreement,
    repeatability,
)

# Peak flow by the large and the mini meter, each twice (Bland and Altman, Lancet 1986).
LARGE = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
MINI = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
MINI_AGAIN = [525, 415, 508, 444, 500, 625, 460, 390, 642, 432, 420, 605, 227, 467, 268, 370, 443]


def test_the_icc_of_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    found = repeatability(np.array(ratings, float))
    assert found.icc == pytest.approx((0.17, -0.13, 0.72), abs=0.005)
    assert found.wsd.estimate**2 == pytest.approx(6.26, abs=0.005)


def test_the_peak_flows_of_bland_and_altman():
    limits = limits_of_agreement(np.subtract(LARGE, MINI))
    assert limits == pytest.approx((-2.1, -2.1 - 1.96 * 38.8, -2.1 + 1.96 * 38.8), abs=0.1)
    found = repeatability(np.column_stack([MINI, MINI_AGAIN]))
    assert found.rc.estimate == pytest.approx(1.96 * 28.2, abs=0.1)


def test_students_hours_of_sleep():
    first = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
    second = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])
    interval, p = difference(first, second, paired=True)
    assert (*interval, p) == pytest.approx((1.58, 0.7001, 2.4599, 0.002833), rel=1e-3)
    interval, p = difference(first, second, paired=False)
    assert (*interval, p) == pytest.approx((1.58, -0.2055, 3.3655, 0.07939), rel=1e-3)


def test_intervals_hold_the_truth_with_unequal_repeats():
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        found = repeatability([rng.normal(rng.normal(20, 2), 1, n) for n in [2, 2, 2, 3, 4] * 2])
        truth = (1, 0.05, 1.96 * 2**0.5, 0.8)
        held.append([x.low < true < x.high for x, true in zip(found, truth, strict=True)])
    assert np.mean(held, axis=0) == pytest.approx(0.95, abs=0.03)


@given(st.integers(0, 1000), st.floats(1e-4, 1e4))
def test_only_the_units_follow_a_change_of_scale(seed, scale):
    values = np.random.default_rng(seed).uniform(1, 2, (4, 2))
    plain, scaled = repeatability(values), repeatability(values[::-1, ::-1] * scale)
    np.testing.assert_allclose(scaled, np.array(plain) * [[scale], [1], [scale], [1]], rtol=1e-6)


def test_too_few_or_equal_values_give_no_interval_and_no_error():
    assert np.isnan(repeatability([np.array([1.0, 2.0])]).icc).all()
    assert repeatability(np.array([[0.0, 0], [2, 2]]))[1:] == ((0, 0, 0), (0, 0, 0), (1, 1, 1))
    interval, p = difference(np.array([1.0]), np.array([2.0, 4.0]), paired=False)
    np.testing.assert_array_equal([*interval, p], [2, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("count", [4, 6, 12, 100])
def test_ordinary_scans_are_seldom_outliers(count):
    values = np.random.default_rng(0).normal(0.25, 0.03, (400, count, 1)) + [0, np.nan, np.nan]
    assert np.mean([find_outliers(each) for each in values]) < 0.015


def test_a_wide_interval_explains_a_far_value():
    steady = [[0.25, 0.24, 0.26]] * 6
    assert find_outliers(np.array([*steady, [0.4, 0.39, 0.41]]))[-1]
    assert not find_outliers(np.array([*steady, [0.4, 0.2, 0.6]])).any()


def test_the_analysis_of_covariance_agrees_with_r():
    """In R, lm(mpg ~ am + wt, mtcars) gives am -0.02362 ± 1.54565, with p = 0.988."""
    automatic = [
        (21.4, 3.215), (18.7, 3.44), (18.1, 3.46), (14.3, 3.57), (24.4, 3.19), (22.8, 3.15),
        (19.2, 3.44), (17.8, 3.44), (16.4, 4.07), (17.3, 3.73), (15.2, 3.78), (10.4, 5.25),
        (10.4, 5.424), (14.7, 5.345), (21.5, 2.465), (15.5, 3.52), (15.2, 3.435), (13.3, 3.84),
        (19.2, 3.845),
    ]  # fmt: skip
    manual = [
        (21.0, 2.62), (21.0, 2.875), (22.8, 2.32), (32.4, 2.2), (30.4, 1.615), (33.9, 1.835),
        (27.3, 1.935), (26.0, 2.14), (30.4, 1.513), (15.8, 3.17), (19.7, 2.77), (15.0, 3.57),
        (21.4, 2.78),
    ]  # fmt: skip
    mpg, weight = np.array(automatic + manual).T
    found, p = statistics.adjusted_difference(mpg[:19], mpg[19:], weight[:, None])
    error = (found.high - found.estimate) / stats.t.ppf(0.975, 29)
    assert [found.estimate, error] == pytest.approx([-0.02362, 1.54565], abs=1e-5)
    assert p == pytest.approx(0.988, abs=5e-4)


def test_an_effect_of_the_site_alone_is_significant_once_in_twenty():
    rng, site = np.random.default_rng(0), np.repeat([0.0, 1, 0, 1], [12, 3, 3, 12])
    values = 2 * site + rng.normal(size=(1000, 30))
    adjusted = [statistics.adjusted_difference(x[:15], x[15:], site[:, None])[1] for x in values]
    assert np.mean(np.less(adjusted, 0.05)) == pytest.approx(0.05, abs=0.015)
    assert np.mean(stats.ttest_ind(values[:, :15], values[:, 15:], axis=1).pvalue < 0.05) > 0.5


def test_adjusted_p_values_follow_their_definitions():
    chances = [0.01, np.nan, 0.04, 0.03]
    np.testing.assert_allclose(statistics.adjusted_p(chances, "holm"), [0.03, np.nan, 0.06, 0.06])
    np.testing.assert_allclose(statistics.adjusted_p(chances, "fdr_bh"), [0.03, np.nan, 0.04, 0.04])
