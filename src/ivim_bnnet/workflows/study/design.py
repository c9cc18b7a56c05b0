"""`--change` and `--covariates`: what a contrast compares, and what it allows for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path

import numpy as np

from ivim_bnnet.analysis.study import Contrast, Visit, in_order
from ivim_bnnet.errors import InputError
from ivim_bnnet.io.text import MISSING, is_number, naming, to_numbers
from ivim_bnnet.workflows.study.contrast import find_contrast, listed, scan_labels

_SITES = ("site", "centre", "center", "scanner")  # names, even where they are numbered
# Of a group's scans: if so many would have to move for the groups to match, they are unbalanced.
_UNBALANCED = 0.25


def find_design(
    root: Path,
    visits: Sequence[Visit],
    protocols: Mapping[str, str],
    column: str | None,
    change: Sequence[str] | None,
    covariates: Sequence[str],
) -> tuple[Contrast | None, list[str]]:
    """The contrast, if any was asked for, and warnings. `protocols` goes by scan."""
    if column is None and covariates:
        raise InputError("--covariates adjusts the difference between groups. Add --contrast.")
    if column is None and not change:
        return None, []
    sessions = _sessions(visits, change) if change else None
    visits = [v for v in visits if sessions is None or v.entities.get("ses") in sessions]
    contrast, notes = find_contrast(root, column or "session", visits)
    visits = [visit for visit in visits if visit.scan in contrast.labels]
    within = len({(v.subject, contrast.labels[v.scan]) for v in visits}) > len(
        {v.subject for v in visits}
    )
    if column is None and sessions:
        contrast = contrast._replace(groups=[f"ses-{x}" for x in sessions])
    elif within and (sessions or covariates):
        raise InputError(
            f"--change and --covariates compare separate groups, but {column} differs between one "
            "subject's scans. Name a column of groups, or give --change alone."
        )
    else:
        contrast = contrast._replace(change=sessions)

    def values_of(name: str) -> Mapping[str, str]:
        own = name.casefold() == "protocol"
        return protocols if own else scan_labels(root, name, visits, "--covariates")

    if covariates:
        contrast = _adjusted(contrast, visits, {name: values_of(name) for name in covariates})
    for name in (x for x in ("protocol", *_SITES) if x not in map(str.casefold, covariates)):
        with suppress(InputError):  # the study has no such column
            notes += _unbalanced(contrast, name, values_of(name))
    return contrast, notes


def _sessions(visits: Sequence[Visit], given: Sequence[str]) -> tuple[str, str]:
    known = {v.entities["ses"].casefold(): v.entities["ses"] for v in visits if "ses" in v.entities}
    first, second = (known.get(name.casefold().removeprefix("ses-")) for name in given)
    if first is None or second is None or first == second:
        raise InputError(
            f"--change takes two of the finished scans' sessions, which are "
            f"{listed(in_order(known.values())) or 'none'}, not {' and '.join(given)}."
        )
    both = set.intersection(
        *({v.subject for v in visits if v.entities.get("ses") == x} for x in (first, second))
    )
    if len(both) < 2:
        raise InputError(
            f"--change needs two subjects or more with both sessions, and there are {len(both)}."
        )
    return first, second


def _adjusted(
    contrast: Contrast, visits: Sequence[Visit], values: Mapping[str, Mapping[str, str]]
) -> Contrast:
    """A subject has the values of its first scan."""
    start = contrast.change and contrast.change[0]
    order = {scan: i for i, scan in enumerate(in_order(visit.scan for visit in visits))}
    last_first = sorted(visits, key=lambda v: (v.entities.get("ses") == start, -order[v.scan]))
    scans = {visit.subject: visit.scan for visit in last_first}
    columns, words = [], []
    for name, by_scan in values.items():
        cells = [by_scan.get(scan, "").casefold() for scan in scans.values()]
        if lacking := sorted(x for x, cell in zip(scans, cells, strict=True) if cell in MISSING):
            raise InputError(
                f"--covariates {name}: It is missing for {listed(lacking)}. Fill it in, or leave "
                "them out with --participant-label."
            )
        found, how = _columns(name, cells)
        columns.append(found)
        words.append(f"{name} ({how})")
    design = np.hstack(columns)
    groups = np.equal.outer([contrast.labels[scan] for scan in scans.values()], contrast.groups)
    rank, alone = (
        np.linalg.matrix_rank(np.column_stack([design, x])) for x in (groups, np.ones(len(design)))
    )
    if rank < alone + len(contrast.groups) - 1 and alone < len(design):
        raise InputError(
            f"{contrast.column} follows from {', '.join(values)} in these subjects, so no "
            "adjustment can tell their effects apart."
        )
    if rank >= len(design):
        raise InputError(f"{len(design)} subjects are too few to adjust for {', '.join(words)}.")
    return contrast._replace(covariates=tuple(words), design=dict(zip(scans, design, strict=True)))


def _columns(name: str, cells: Sequence[str]) -> tuple[np.ndarray, str]:
    """Of the linear model: a number, or an indicator for each level but the first."""
    words = [cell.removesuffix("+") for cell in cells]  # BIDS has ages of 89+
    if not name.casefold().startswith(_SITES) and 2 * sum(map(is_number, words)) > len(words):
        if others := [word for word in words if not is_number(word)]:
            raise InputError(f"--covariates {name}: {others[0]!r} is no number, as the others are.")
        with naming(f"--covariates {name}"):
            numbers = to_numbers(words)
        return ((numbers - numbers.mean()) / (numbers.std() or 1))[:, None], "a number"
    levels = sorted(set(cells))
    return np.equal.outer(cells, levels)[:, 1:].astype(float), f"{len(levels)} levels"


def _unbalanced(contrast: Contrast, name: str, by_scan: Mapping[str, str]) -> Iterator[str]:
    counts = [
        Counter(
            by_scan.get(scan, "").casefold() for scan, x in contrast.labels.items() if x == group
        )
        for group in contrast.groups
    ]
    gaps = (
        sum(abs(a[x] / a.total() - b[x] / b.total()) for x in a | b) / 2
        for a, b in combinations(counts, 2)
    )
    if max(gaps) >= _UNBALANCED:
        yield (
            f"The {name} goes with {contrast.column}, so a difference may come from the {name} and "
            f"not from the tissue. Where the groups overlap in it, add --covariates {name}."
        )
