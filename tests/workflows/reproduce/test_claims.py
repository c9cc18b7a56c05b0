"""Every rule must be able to say both yes and no."""

from itertools import combinations, product

import pytest

from ivim_bnnet.workflows.reproduce.claims import judge_all
from ivim_bnnet.workflows.reproduce.plan import FULL, PARAMETERS
from ivim_bnnet.workflows.reproduce.table import ResultTable

PAPER, OTHERS = "bnnet-paper", ("curve_fit", "bnnet", "exact posterior")
PAIRS = ["-".join(pair) for pair in combinations((*PARAMETERS, "S0"), 2)]


def world_as_claimed(reading="default"):
    tables = {name: ResultTable() for name in ("errors", "correlations", "square", "timing")}
    networks = [(PAPER, *network, seed) for network in FULL.networks for seed in (0, 1)]
    for (method, training, rate, seed), snr in product(
        networks + [(method, None, None, None) for method in OTHERS], (5, 15, 20, 30, 50)
    ):
        row = {"reading": reading, "method": method, "training": training, "dropout": rate}
        row |= {"seed": seed, "snr": snr}
        error = (1 if training == "SNR 50" else 1.1) * (1 + abs((rate or 0.4) - 0.4)) / snr
        std = error * (0.9 if method == PAPER else 1)
        measured = {"relative_error": error, "relative_std": std, "coverage": 0.9}
        tables["errors"] += [row | measured | {"parameter": name} for name in PARAMETERS]
        for pair in PAIRS:
            r = (0.6 if pair == "f-S0" else 0.1) * (1.4 - (rate or 0.4))
            tables["correlations"] += [
                row | {"pair": pair, "mean_correlation": r, "mean_magnitude": r}
            ]
    found = {"reading": reading, "auc": 0.99, "highlighted_in_square": 0.9}
    tables["square"] += [found | {"method": "bnnet", "map": "sigma", "seed": None}]
    for name, seed in product(PARAMETERS, (0, 1)):
        tables["square"] += [
            found | {"method": PAPER, "map": "mean/std", "parameter": name, "seed": seed}
        ]
    tables["timing"] += [
        {"method": m, "speedup_per_core": s} for m, s in ((PAPER, 21), ("curve_fit", 1))
    ]
    return tables


def test_all_claims_hold_in_a_world_where_they_are_true():
    claims = judge_all(world_as_claimed())
    assert len(claims) == 13 and all(claim["holds"] is True for claim in claims)


@pytest.mark.parametrize(
    ("claim", "table", "where", "column", "factor"),
    [
        ("1a", "errors", {"training": "mixed", "snr": 50}, "relative_error", 2),
        ("1b", "errors", {"training": "SNR 5", "snr": 20}, "relative_std", 1.5),
        ("1c", "errors", {"training": "SNR 15", "snr": 15}, "relative_error", 0.9),
        ("2", "square", {"method": PAPER}, "highlighted_in_square", 0.5),
        (
            "3a",
            "errors",
            {"method": "curve_fit", "parameter": "f", "snr": 50},
            "relative_error",
            0.7,
        ),
        ("3b", "errors", {"method": "curve_fit", "parameter": "D", "snr": 5}, "relative_std", 0.8),
        ("4", "errors", {"dropout": 0.1}, "relative_error", 0.7),
        ("5a", "correlations", {"dropout": 0.4, "pair": "D-f"}, "mean_magnitude", 2.1),
        ("5b", "correlations", {"dropout": 0.9}, "mean_magnitude", 3),
        ("speed", "timing", {"method": PAPER}, "speedup_per_core", 0.99),
        ("coverage", "errors", {"method": PAPER, "parameter": "f", "snr": 5}, "coverage", 0.9),
        ("true correlation", "correlations", {"seed": None, "pair": "D-f"}, "mean_correlation", -5),
        ("noise map", "square", {"map": "sigma"}, "auc", 0.95),
    ],
)
def test_a_claim_fails_when_its_own_numbers_do(claim, table, where, column, factor):
    tables = world_as_claimed()
    for row in tables[table].where(**where):
        row[column] *= factor
        if claim == "4":
            row["relative_std"] *= factor * 1.05
    assert [each["name"] for each in judge_all(tables) if not each["holds"]] == [claim]


def test_seeds_and_readings_are_judged_apart():
    tables, other = world_as_claimed(), world_as_claimed("other")
    for row in other["errors"].where(seed=1):
        row["coverage"] = 0.5
    tables["errors"] += other["errors"]
    (claim,) = (each for each in judge_all(tables) if each["name"] == "coverage")
    assert (claim["holds"], claim["holds_by_seed"]) == (True, [True, True])
    verdict = claim["other_readings"]["other"]
    assert (verdict["holds"], verdict["holds_by_seed"]) == (False, [True, False])
