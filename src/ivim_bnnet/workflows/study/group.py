"""The group level of a study: a table of every scan's regions, statistics, and an overview."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ivim_bnnet.analysis.contrasts import contrast_rows
from ivim_bnnet.analysis.study import Row, Visit, gather, repeatability_rows
from ivim_bnnet.errors import InputError
from ivim_bnnet.formatting import plain_unit
from ivim_bnnet.io.bids.layout import Layout, Sources
from ivim_bnnet.io.bids.output import Outputs, check_dataset, start_dataset
from ivim_bnnet.io.folder import files_in, read_json, staged, write_json
from ivim_bnnet.io.record import FORMAT_VERSION, Record, StudyEntry
from ivim_bnnet.io.results import RECORD
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.models import MODELS, quantity_of
from ivim_bnnet.report.overview.page import Entry, entry_name, write_overview
from ivim_bnnet.workflows.study.contrast import listed
from ivim_bnnet.workflows.study.design import find_design
from ivim_bnnet.workflows.study.job import ERROR, PAGE, describe_inputs, finished

TABLE, GROUP_RECORD = "group.csv", "group.json"
WHOLE_SCAN = "all voxels"
_DRAWN = ("mask", "dseg", "names", "region")  # the roles of files in --derivatives
_PER_SCAN = ("checks", "exclude_volumes", "reference")  # choices that may rightly differ

Finished = tuple[Record, StudyEntry]


@dataclass
class _Collected:
    rows: list[Row] = field(default_factory=list)
    visits: dict[str, Visit] = field(default_factory=dict)  # of the finished scans
    entries: list[Entry] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)


def summarise_study(
    layout: Layout,
    out: Path,
    *,
    labels: Sequence[str] = (),
    report: bool = True,
    contrast: str | None = None,
    change: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
) -> tuple[int, list[str]]:
    """Write the group's files from the finished scans. Returns their count, and the warnings."""
    check_dataset(out, [layout.root, *layout.derivatives])
    found = _collect(layout, labels, out)
    if not found.rows:
        problem = f"{out}: No scan has finished results. Run `participant` first."
        raise InputError("\n".join([problem, *found.left_out]))
    visits = list(found.visits.values())
    protocols = {row["scan"]: row["protocol"] for row in found.rows}
    groups, unlabelled = find_design(layout.root, visits, protocols, contrast, change, covariates)
    series = gather(found.rows, visits)
    repeatability = repeatability_rows(series)
    contrasts = contrast_rows(series, groups) if groups else []
    doubts = [*found.differences, *unlabelled]
    notes = [*found.left_out, *doubts]
    start_dataset(out)  # an earlier release's .bidsignore lacks the newer tables
    with staged(out, GROUP_RECORD, overwrite=True) as folder:
        write_table(folder / TABLE, found.rows)
        for name, rows in (("repeatability.csv", repeatability), ("contrasts.csv", contrasts)):
            if rows:
                write_table(folder / name, [row for _, row in rows])
        if report:
            write_overview(
                folder / PAGE, found.entries, series, repeatability, contrasts, groups, doubts
            )
        files = [*files_in(folder), GROUP_RECORD]
        content = {"format_version": FORMAT_VERSION, "warnings": notes, "files": files}
        write_json(folder / GROUP_RECORD, content)
    return sum(not entry.error for entry in found.entries), notes


def _collect(layout: Layout, labels: Sequence[str], out: Path) -> _Collected:
    # What makes a scan depends on the model only through its columns: echoes may be joined.
    by_columns = {model.columns: name for name, model in MODELS.items()}
    listings = {columns: layout.scans(labels, name) for columns, name in by_columns.items()}
    models = {
        name: listings[model.columns]
        for name, model in MODELS.items()
        if any(Outputs(out, s.dwi, name).path(RECORD).exists() for s in listings[model.columns])
    }
    named = (sources.dwi.entities for scans in models.values() for sources in scans)
    entities = list(dict.fromkeys(key for pairs in named for key, value in pairs.items() if value))
    found, with_derivatives = _Collected(), bool(layout.derivatives)
    for model, scans in models.items():
        records: dict[str, Finished] = {}
        doubts: dict[str, list[str]] = defaultdict(list)
        for sources in scans:
            outputs = Outputs(out, sources.dwi, model)
            name = entry_name(sources.dwi.stem, model) if len(models) > 1 else sources.dwi.stem
            try:
                record, study = records[name] = _current(sources, outputs, with_derivatives)
            except InputError as error:
                found.entries.append(Entry(name, error=str(error)))
                found.left_out.append(f"Left out {name}: {error}")
                continue
            page = outputs.path("report.html")
            link = page.relative_to(out).as_posix() if page.name in record.files else ""
            found.entries.append(Entry(name, link, record.summary, doubts[name]))
            found.visits[sources.dwi.stem] = Visit(sources.dwi.stem, sources.dwi.entities)
            scan = _scan_columns(sources, record, entities)
            found.rows += [scan | row for row in study.regions or _whole_scan(record)]
        for trait, odd in _differences(records).items():
            found.differences.append(f"The {trait} differs from the other scans' in {listed(odd)}.")
            for name in odd:
                doubts[name].append(f"The {trait} differs from the other scans'.")
    return found


def _current(sources: Sources, outputs: Outputs, with_derivatives: bool) -> Finished:
    """The scan's record, if its results are those of the files that the data set now holds."""
    if outputs.path(ERROR).exists():
        raise InputError(read_json(outputs.path(ERROR)).get("error", "Its last fit failed."))
    if sources.problem:
        raise InputError(sources.problem)
    if not (done := finished(outputs)):
        raise InputError("It has not been fitted, or its results are incomplete.")
    now, then = describe_inputs(sources), done[1].inputs
    roles = {role for role in now | then if with_derivatives or role.split()[0] not in _DRAWN}
    if done[0].acquisition is None:  # the first release read no flow weightings
        roles.discard("cval")
    if changed := sorted(role for role in roles if now.get(role) != then.get(role)):
        raise InputError(
            f"Its {', '.join(changed)} changed after the fit. Run `participant` again."
        )
    return done


def _scan_columns(sources: Sources, record: Record, keys: list[str]) -> Row:
    entities = sources.dwi.entities
    return {
        "scan": sources.dwi.stem,
        # With their prefixes, as in participants.tsv. A spreadsheet would make 01 the number 1.
        "participant_id": f"sub-{entities['sub']}",
        "session_id": f"ses-{entities['ses']}" if "ses" in entities else None,
        **{key: entities.get(key) for key in keys if key not in ("sub", "ses")},
        "model": record.settings["model"],
        "method": record.settings["method"],
        "verdict": record.summary["verdict"],
        "protocol": _protocol(record),
    }


def _protocol(record: Record) -> str:
    return Acquisition(**(record.acquisition or {"bvals": record.bvals})).protocol


def _whole_scan(record: Record) -> list[Row]:
    """Without regions, only medians: a curve pooled over different tissues would mean nothing."""
    return [
        {
            "region": WHOLE_SCAN,
            "parameter": name,
            "unit": plain_unit(quantity_of(record.settings["model"], name).unit),
            "voxels": record.summary["voxels"],
            "median": median,
            **dict.fromkeys(("estimate", "low", "high")),
        }
        for name, median in record.summary["medians"].items()
    ]


def _differences(records: dict[str, Finished]) -> dict[str, list[str]]:
    """What keeps values from being compared, and the scans that are in the minority there."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, (record, study) in records.items():
        traits = {
            **{
                f"use of --{key}" if isinstance(value, bool) else key: value
                for key, value in study.choices.items()
                # What a method ignores is None. That its method differs says it all.
                if key not in _PER_SCAN and (value is not None or key == "network")
            },
            "protocol": _protocol(record),
            "version of ivim-bnnet": record.versions["ivim-bnnet"],
            "use of a mask": record.settings["mask"],
            "use of regions": bool(study.regions),
        }
        for key, value in traits.items():
            groups[key][json.dumps(value)].append(name)
    odd = {}
    for key, by_value in groups.items():
        _, *others = sorted(by_value.values(), key=len, reverse=True)
        if others:
            odd[key] = [name for names in others for name in names]
    return odd
