"""All of `ivim-bnnet reproduce`: its steps, kept so that a run can resume, and its files."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.folder import check_output, read_json, staged, write_json
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.workflows.reproduce import figures, simulated, square
from ivim_bnnet.workflows.reproduce.claims import judge_all
from ivim_bnnet.workflows.reproduce.plan import (
    CHOSEN_RATE,
    CHOSEN_SET,
    CURVE_FIT,
    DEFAULT,
    EXACT,
    FULL,
    MAIN,
    Plan,
)
from ivim_bnnet.workflows.reproduce.table import ResultTable, Row
from ivim_bnnet.workflows.reproduce.timing import timing_step

RECORD = "claims.json"
STEPS = ".reproduce-steps"
_FILES = ["timing.csv", *(f"figure{n}.{kind}" for n in range(1, 6) for kind in ("png", "csv"))]

Step = Callable[[], dict[str, list[Row]]]


def reproduce(
    out: Path,
    plan: Plan = FULL,
    *,
    scan: Path | None = None,
    bval: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> list[Row]:
    """Run whatever `out` does not hold yet, write the figures and tables, and return the claims."""
    check_output(out, RECORD, overwrite=True, names=_FILES)
    scene = square.make_scene(scan, bval)
    _begin(out, {"version": version("ivim-bnnet"), "scan": scene.hash, **asdict(plan)}, overwrite)
    tables: dict[str, ResultTable] = defaultdict(ResultTable)
    with tqdm(_steps(plan, scene).items(), unit=" steps", disable=not progress) as bar:
        for name, step in bar:
            bar.set_description(name)
            path = out / STEPS / f"{name}.json"
            if not (result := read_json(path)):  # a file that was cut short reads as empty
                result = step()
                path.write_text(json.dumps(result), encoding="utf-8")
            for table, rows in result.items():
                tables[table] += rows
    claims = judge_all(tables)
    with staged(out, RECORD, overwrite=True) as folder:
        _write(folder, tables, scene)
        write_json(folder / RECORD, cast(Any, claims))  # a list
    return claims


def _begin(out: Path, identity: Row, overwrite: bool) -> None:
    """Keep the steps in `out` only if they are of this very run."""
    path = out / STEPS / "plan.json"
    earlier = read_json(path)
    if earlier == json.loads(json.dumps(identity)) and not overwrite:
        return
    if (earlier or (out / RECORD).exists()) and not overwrite:
        raise InputError(
            f"{out}: This folder holds a run with another size, scan or release. Give another "
            "with -o, or start again with --overwrite."
        )
    (out / RECORD).unlink(missing_ok=True)
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir(parents=True)
    write_json(path, identity)


def _steps(plan: Plan, scene: square.SquareScene) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for reading, seed in product(plan.readings, plan.seeds):
        for training, rate in plan.networks:
            name = f"{reading}, seed {seed}, {training}, dropout {rate}"
            steps[name] = partial(simulated.network_step, plan, reading, seed, training, rate)
        name = f"{reading}, seed {seed}, square"
        steps[name] = partial(square.network_step, plan, scene, reading, seed)
    for reading, method in product(plan.readings, (CURVE_FIT, DEFAULT, EXACT)):
        steps[f"{reading}, {method}"] = partial(simulated.yardstick_step, plan, reading, method)
    for method in (DEFAULT, EXACT):
        steps[f"{method}, square"] = partial(square.yardstick_step, scene, method)
    return steps | {"timing": partial(timing_step, plan)}


def _write(folder: Path, tables: Mapping[str, ResultTable], scene: square.SquareScene) -> None:
    def among(rows: ResultTable, **wanted: object) -> ResultTable:
        """Those networks, and the methods that they are compared with."""
        return ResultTable(rows.where(**wanted) + rows.where(seed=None))

    errors = tables["errors"]
    experiments = [
        (among(errors, dropout=CHOSEN_RATE), figures.training_sets),
        (tables["square"], lambda _: figures.noisy_square(tables["images"], scene)),
        (among(errors, dropout=CHOSEN_RATE, training=CHOSEN_SET), figures.against_curve_fit),
        (among(errors, training=CHOSEN_SET), figures.dropout_rates),
        (among(tables["correlations"], training=CHOSEN_SET), figures.correlations),
    ]
    for number, (rows, draw) in enumerate(experiments, 1):
        write_table(folder / f"figure{number}.csv", rows)
        draw(rows.where(reading=MAIN)).savefig(folder / f"figure{number}.png", dpi=100)
    write_table(folder / "timing.csv", tables["timing"])
