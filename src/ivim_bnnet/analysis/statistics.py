"""Statistics across the scans of a study. Tests and distributions are SciPy's and statsmodels'."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy import stats
lazy from statsmodels.regression.linear_model import OLS
lazy from statsmodels.stats.multitest import multipletests

LEVEL = 0.95  # of every interval here, as journals ask
FEWEST_SCANS = 4  # for a search for outliers
_TAILS = np.array([1 + LEVEL, 1 - LEVEL]) / 2
_Z = float(stats.norm.ppf(_TAILS[0]))


class Interval(NamedTuple):
    """NaN where there are too few subjects."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Repeatability(NamedTuple):
    """How well the repeated scans of a subject agree."""

    wsd: Interval  # the within-subject standard deviation
    wcv: Interval  # and coefficient of variation, as a fraction
    rc: Interval  # the repeatability coefficient: 95% of repeats differ by less
    icc: Interval


@contextmanager
def _without_spread() -> Iterator[None]:
    """Values that are all equal give NaN or an interval without width, and need no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@_without_spread()
def repeatability(subjects: Sequence[np.ndarray]) -> Repeatability:
    """From two or more values of each subject. The CV is the root mean square of the subjects'."""
    degrees = np.array([len(values) - 1 for values in subjects])
    variances = np.array([values.var(ddof=1) for values in subjects])
    means = np.array([values.mean() for values in subjects])
    factors = np.sqrt([1, *(degrees.sum() / stats.chi2.ppf(_TAILS, degrees.sum()))])

    def pooled(squares: np.ndarray) -> Interval:
        return Interval(*(np.sqrt(np.average(squares, weights=degrees)) * factors).tolist())

    relative = np.where(variances > 0, variances / means**2, 0)
    rc = pooled(2 * _Z**2 * variances)
    return Repeatability(pooled(variances), pooled(relative), rc, _icc(subjects))


def _icc(subjects: Sequence[np.ndarray]) -> Interval:
    """ICC(1,1), from the one-way analysis of variance. Subjects may differ in their repeats."""
    if len(subjects) < 2:
        return Interval()
    sizes = np.array([len(values) for values in subjects])
    between, within = len(sizes) - 1, sizes.sum() - len(sizes)
    repeats = (sizes.sum() - (sizes**2).sum() / sizes.sum()) / between
    ratios = stats.f_oneway(*subjects).statistic / np.r_[1, stats.f.ppf(_TAILS, between, within)]
    return Interval(*(1 - repeats / (ratios + repeats - 1)).tolist())


@_without_spread()
def difference(first: np.ndarray, second: np.ndarray, paired: bool) -> tuple[Interval, float]:
    """The mean of `second` minus that of `first`, and p, by the paired or by Welch's t-test."""
    if not (first.size and second.size):
        return Interval(), math.nan
    change = float(second.mean() - first.mean())
    if min(first.size, second.size) < 2:
        return Interval(change), math.nan
    test = (
        stats.ttest_rel(second, first)
        if paired
        else stats.ttest_ind(second, first, equal_var=False)
    )
    return Interval(change, *map(float, test.confidence_interval(LEVEL))), float(test.pvalue)


@_without_spread()
def adjusted_difference(
    first: np.ndarray, second: np.ndarray, covariates: np.ndarray
) -> tuple[Interval, float]:
    """As `difference`, by analysis of covariance. `covariates` has the rows of both, in order.

    It is NaN if they leave no degree of freedom, or cannot be told from the groups.
    """
    group = np.repeat([0.0, 1.0], [first.size, second.size])
    others = np.column_stack([np.ones_like(group), covariates])
    design = np.column_stack([group, others])
    rank = np.linalg.matrix_rank(design) if group.size else 0
    if rank >= group.size or rank == np.linalg.matrix_rank(others):
        return Interval(), math.nan
    found = OLS(np.concatenate([first, second]), design).fit()
    ends = found.conf_int(1 - LEVEL)[0].tolist()
    return Interval(float(found.params[0]), *ends), float(found.pvalues[0])


def adjusted_p(chances: Sequence[float], method: str) -> list[float]:
    """For multiple tests, by statsmodels' `holm` or `fdr_bh`. NaN counts as no test."""
    found = np.array(chances, float)
    if (known := np.isfinite(found)).any():
        found[known] = multipletests(found[known], method=method)[1]
    return found.tolist()


def limits_of_agreement(differences: np.ndarray) -> Interval:
    """Bland and Altman's: the mean difference, and the range that holds 95% of differences."""
    bias, reach = float(differences.mean()), _Z * spread(differences)
    return Interval(bias, bias - reach, bias + reach)


def spread(values: np.ndarray) -> float:
    """The standard deviation of a sample."""
    return float(values.std(ddof=1)) if values.size > 1 else math.nan


def find_outliers(numbers: np.ndarray, log: bool = False) -> np.ndarray:
    """Which of (scans, 3) values with intervals lie far from the median, in robust deviations."""
    count = len(numbers)
    if count < FEWEST_SCANS:
        return np.zeros(count, bool)
    values, low, high = np.log(np.maximum(numbers, 1e-12)).T if log else numbers.T
    centre = np.median(values)
    # Scans that happen to agree closely must not make an outlier of mere noise in another.
    own = np.nan_to_num(np.where(values > centre, values - low, high - values))
    scale = max(1.4826 * np.median(np.abs(values - centre)), 0.01 * (1 if log else abs(centre)))
    limit = 3.5 * (1 + 3 / (count - 2))  # few scans give a poor measure of the scale
    return np.abs(values - centre) > np.maximum(limit * scale, 2 * own)
