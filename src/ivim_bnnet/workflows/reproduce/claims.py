"""The abstract's claims, each with the rule that decides it from the measured numbers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

from ivim_bnnet.physics.simulation import PUBLISHED_SNRS
from ivim_bnnet.workflows.reproduce.plan import (
    CHOSEN_RATE,
    CHOSEN_SET,
    CURVE_FIT,
    DEFAULT,
    EXACT,
    MAIN,
    PAPER,
    PARAMETERS,
    TRAINING_SETS,
)
from ivim_bnnet.workflows.reproduce.table import ResultTable, Row

Verdict = tuple[Any, Row]  # whether it holds, and what was measured
CHOSEN = {"method": PAPER, "training": CHOSEN_SET, "dropout": CHOSEN_RATE}


class Claim(NamedTuple):
    """`judge` is given the rows of one reading from the table that is named."""

    name: str
    text: str
    rule: str
    table: str
    judge: Callable[[ResultTable], Verdict]
    source: str = "abstract"


def _by_snr(values: np.ndarray) -> Row:
    return {f"SNR {snr}": value for snr, value in zip(PUBLISHED_SNRS, values, strict=False)}


def _falls(column: str) -> Callable[[ResultTable], Verdict]:
    def judge(rows: ResultTable) -> Verdict:
        curves = {
            name: rows.where(training=name, dropout=CHOSEN_RATE).curve(column, "snr")
            for name in TRAINING_SETS
        }
        holds = all((np.diff(curve) < 0).all() for curve in curves.values())
        return holds, {f"trained on {name}": _by_snr(curve) for name, curve in curves.items()}

    return judge


def _beats_matched(rows: ResultTable) -> Verdict:
    def error(training: str, snr: int) -> float:
        return rows.where(training=training, dropout=CHOSEN_RATE, snr=snr).mean("relative_error")

    ratios = np.array([error(CHOSEN_SET, s) / error(f"SNR {s}", s) for s in PUBLISHED_SNRS[:-1]])
    return (ratios < 1).all(), {"error / the matched network's": _by_snr(ratios)}


def _finds_square(rows: ResultTable) -> Verdict:
    ratio = rows.where(method=PAPER, map="mean/std")
    measured = {
        column: {name: ratio.where(parameter=name).mean(column) for name in PARAMETERS}
        for column in ("highlighted_in_square", "auc")
    }
    return max(measured["highlighted_in_square"].values()) > 0.5, dict(measured)


def _against_curve_fit(column: str, limit: float) -> Callable[[ResultTable], Verdict]:
    def judge(rows: ResultTable) -> Verdict:
        ratios = {
            name: rows.where(**CHOSEN, parameter=name).curve(column, "snr")
            / rows.where(method=CURVE_FIT, parameter=name).curve(column, "snr")
            for name in PARAMETERS
        }
        holds = all((ratio < limit).all() for ratio in ratios.values())
        return holds, {f"{name} / curve_fit's": _by_snr(ratio) for name, ratio in ratios.items()}

    return judge


def _best_rate(rows: ResultTable) -> Verdict:
    rows = rows.where(training=CHOSEN_SET)
    rates = sorted(rows.distinct("dropout"))
    error, std = rows.curve("relative_error", "dropout"), rows.curve("relative_std", "dropout")
    best = {
        "lowest error + uncertainty": rates[np.argmin(error + std)],
        "uncertainty nearest the error": rates[np.argmin(abs(np.log(std / error)))],
    }
    return CHOSEN_RATE in best.values(), best | {"rates": rates, "error": error, "uncertainty": std}


def _pairs(rows: ResultTable, column: str) -> dict[str, float]:
    return {pair: rows.where(pair=pair).mean(column) for pair in rows.distinct("pair")}


def _uncorrelated(rows: ResultTable) -> Verdict:
    sizes = _pairs(rows.where(**CHOSEN), "mean_magnitude")
    return all((size >= 0.2) == (pair == "f-S0") for pair, size in sizes.items()), dict(sizes)


def _correlation_falls(rows: ResultTable) -> Verdict:
    rows = rows.where(training=CHOSEN_SET)
    rates, sizes = sorted(rows.distinct("dropout")), rows.curve("mean_magnitude", "dropout")
    rank = spearmanr(rates, sizes).statistic
    return rank <= -0.8, {"rank correlation": rank, "rates": rates, "magnitude": sizes}


def _faster(rows: ResultTable) -> Verdict:
    (paper,), (baseline,) = rows.where(method=PAPER), rows.where(method=CURVE_FIT)
    return paper["speedup_per_core"] >= 21, {PAPER: paper, CURVE_FIT: baseline}


def _covers(rows: ResultTable) -> Verdict:
    methods = {PAPER: rows.where(**CHOSEN)} | {m: rows.where(method=m) for m in (DEFAULT, EXACT)}
    shares = {
        method: np.array([own.where(parameter=p).curve("coverage", "snr") for p in PARAMETERS])
        for method, own in methods.items()
    }
    measured = {m: {"lowest": each.min(), "highest": each.max()} for m, each in shares.items()}
    return (abs(shares[PAPER] - 0.9) <= 0.05).all(), measured


def _true_correlation(rows: ResultTable) -> Verdict:
    paper = _pairs(rows.where(**CHOSEN), "mean_correlation")
    exact = _pairs(rows.where(method=EXACT), "mean_correlation")
    return all(abs(paper[pair] - exact[pair]) < 0.2 for pair in paper), {PAPER: paper, EXACT: exact}


def _noise_map(rows: ResultTable) -> Verdict:
    area = rows.where(method=DEFAULT, map="sigma").mean("auc")
    return area >= 0.95, {"auc": area}


CLAIMS = (
    Claim(
        "1a", "Error falls as SNR rises.",
        "For all six training sets, the mean relative error, averaged over D, f and D*, falls "
        "from each SNR to the next.",
        "errors", _falls("relative_error"),
    ),
    Claim(
        "1b", "Uncertainty falls as SNR rises.",
        "For all six training sets, the mean relative std, averaged over D, f and D*, falls from "
        "each SNR to the next.",
        "errors", _falls("relative_std"),
    ),
    Claim(
        "1c", "The network trained at SNR 50 beats those trained at the data's own SNR.",
        "Its mean relative error, averaged over D, f and D*, is the lower one at SNR 5, 15, 20 "
        "and 30.",
        "errors", _beats_matched,
    ),
    Claim(
        "2", "Pixels whose mean/std is above the 99.8th percentile show a square of added noise.",
        "For at least one of D, f and D*, more than half of those pixels lie in the square.",
        "square", _finds_square,
    ),
    Claim(
        "3a", "The error is comparable to curve_fit's.",
        "For D, f and D* at every SNR, the mean relative error is below 1.25 times curve_fit's.",
        "errors", _against_curve_fit("relative_error", 1.25),
    ),
    Claim(
        "3b", "The uncertainty is lower than curve_fit's.",
        "For D, f and D* at every SNR, the mean relative std is below curve_fit's.",
        "errors", _against_curve_fit("relative_std", 1),
    ),
    Claim(
        "4", "A dropout rate of 0.4 is the best compromise.",
        "Averaged over parameters and SNRs, 0.4 has the lowest sum of mean relative error and "
        "std, or else the ratio of the two that is nearest 1.",
        "errors", _best_rate,
    ),
    Claim(
        "5a", "Correlations across passes are near 0, except that of f with S0.",
        "The mean magnitude over voxels and SNRs is below 0.2 for every pair but f-S0, and not "
        "for that one.",
        "correlations", _uncorrelated,
    ),
    Claim(
        "5b", "Correlations fall as the dropout rate rises.",
        "Their mean magnitude has a rank correlation of -0.8 or less with the rate.",
        "correlations", _correlation_falls,
    ),
    Claim(
        "speed", "The network is 21 times as fast as curve_fit.",
        "With 128 passes it needs at most 1/21 of the processor time. curve_fit is timed on a "
        "subset of the voxels and scaled.",
        "timing", _faster,
    ),
    Claim(
        "coverage", "The published network's spread is a 90% interval.",
        "For D, f and D* at every SNR, mean ± 1.645 std holds the truth in 85 to 95% of voxels.",
        "errors", _covers, source="added",
    ),
    Claim(
        "true correlation", "The published network's correlations are those of the posterior.",
        "For every pair, the mean over voxels and SNRs is within 0.2 of the exact posterior's.",
        "correlations", _true_correlation, source="added",
    ),
    Claim(
        "noise map", "The default method's sigma map shows the square of added noise.",
        "The area under its ROC curve is at least 0.95.",
        "square", _noise_map, source="added",
    ),
)  # fmt: skip
_ONCE = ("speed", "noise map")  # these depend on no reading and no seed


def judge_all(tables: Mapping[str, ResultTable]) -> list[Row]:
    """The content of claims.json. `holds` is for the default reading and the mean over seeds."""
    entries = []
    for claim in CLAIMS:
        rows = tables[claim.table]
        entry = {
            "name": claim.name,
            "source": claim.source,
            "claim": claim.text,
            "rule": claim.rule,
        }
        if claim.name in _ONCE:
            entries.append(entry | _verdict(claim, rows))
            continue
        readings = {
            reading: _with_seeds(claim, rows.where(reading=reading))
            for reading in rows.distinct("reading")
        }
        entries.append(entry | readings.pop(MAIN) | {"other_readings": readings})
    return entries


def _with_seeds(claim: Claim, rows: ResultTable) -> Row:
    seeds = rows.where(method=PAPER).distinct("seed")
    each = [ResultTable(row for row in rows if row["seed"] in (seed, None)) for seed in seeds]
    return _verdict(claim, rows) | {"holds_by_seed": [bool(claim.judge(own)[0]) for own in each]}


def _verdict(claim: Claim, rows: ResultTable) -> Row:
    holds, measured = claim.judge(rows)
    return {"measured": _plain(measured), "holds": bool(holds)}


def _plain(value: Any) -> Any:
    """For JSON, with four digits."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | np.ndarray):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.4g}") if np.isfinite(value) else None
    return value
