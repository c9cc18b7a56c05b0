"""`--contrast`: which group or visit each scan belongs to."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ivim_bnnet.analysis.study import Contrast, Visit, in_order
from ivim_bnnet.errors import InputError
from ivim_bnnet.io.tables.reader import read_records
from ivim_bnnet.io.text import MISSING

MAX_GROUPS = 8  # more are a measurement such as age, or a name
_SESSION = ("ses", "session", "session_id", "visit")


def find_contrast(root: Path, column: str, visits: Sequence[Visit]) -> tuple[Contrast, list[str]]:
    """The contrast, and warnings. `column` is of participants.tsv, a sessions.tsv or the names."""
    found = scan_labels(root, column, visits)
    spellings: dict[str, str] = {}
    labels = {
        scan: spellings.setdefault(label.casefold(), label)
        for scan, label in found.items()
        if label.casefold() not in MISSING
    }
    groups = in_order(spellings.values())
    if not 2 <= len(groups) <= MAX_GROUPS:
        raise InputError(
            f"--contrast compares 2 to {MAX_GROUPS} groups, but {column} gives the finished scans "
            f"{len(groups)}: {listed(groups) or 'all its cells are empty'}."
        )
    members = [{v.subject for v in visits if labels.get(v.scan) == group} for group in groups]
    if max(map(len, members)) < 2:
        raise InputError(f"No two subjects share a value of {column}, so it makes no groups.")
    unknown = [visit.scan for visit in visits if visit.scan not in labels]
    notes = [f"The contrast leaves out the scans without a {column}: {listed(unknown)}."]
    return Contrast(column, groups, labels), notes if unknown else []


def listed(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def scan_labels(
    root: Path, column: str, visits: Sequence[Visit], option: str = "--contrast"
) -> dict[str, str]:
    """What each scan has in that column, or for that entity of its name."""
    offered: list[str] = []

    def look_up(path: Path, key: str, prefix: str) -> dict[str, str]:
        rows = read_records(path) if path.exists() else []
        offered.extend(heading for row in rows[:1] for heading in row if heading != key)
        return _column(path, rows, key, prefix, column)

    if by_subject := look_up(root / "participants.tsv", "participant_id", "sub-"):
        return {visit.scan: by_subject.get(visit.entities["sub"], "") for visit in visits}
    sessions = {
        subject: look_up(root / subject / f"{subject}_sessions.tsv", "session_id", "ses-")
        for subject in dict.fromkeys(visit.subject for visit in visits)
    }
    if any(sessions.values()):
        return {v.scan: sessions[v.subject].get(v.entities.get("ses", ""), "") for v in visits}
    key = "ses" if column.casefold() in _SESSION else column
    if named := {v.scan: f"{key}-{v.entities[key]}" for v in visits if key in v.entities}:
        return named
    entities = (key for visit in visits for key in visit.entities if key != "sub")
    offered += ["session" if key == "ses" else key for key in entities]
    choices = ", ".join(dict.fromkeys(offered))
    raise InputError(
        f"{option} {column}: This is neither a column of participants.tsv nor part of the scans' "
        "names. " + (f"Choose from: {choices}." if choices else f"Add {root / 'participants.tsv'}.")
    )


def _column(
    path: Path, rows: Sequence[Mapping[str, str]], key: str, prefix: str, column: str
) -> dict[str, str]:
    """The cells of `column` by the label in `key`. Empty if the table has no such column."""
    headings = {heading.casefold(): heading for row in rows[:1] for heading in row}
    if column.casefold() not in headings.keys() - {key}:
        return {}
    if key not in headings:
        raise InputError(f"{path}: It has no column {key}.")
    chosen = column if column in rows[0] else headings[column.casefold()]
    cells: dict[str, str] = {}
    for row in rows:
        name, cell = row[headings[key]].removeprefix(prefix), row[chosen]
        if name and cells.setdefault(name, cell).casefold() != cell.casefold():
            raise InputError(f"{path}: {prefix}{name} is listed twice, with another {chosen}.")
    return cells
