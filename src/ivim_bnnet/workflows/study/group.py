"""The group level of a study: one table of every scan's regions, and an overview page."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.bids.layout import Layout, Sources
from ivim_bnnet.io.bids.output import Outputs, check_dataset, locked
from ivim_bnnet.io.folder import read_json, staged, write_json
from ivim_bnnet.io.results import FORMAT_VERSION, RECORD
from ivim_bnnet.io.tables.spreadsheet import write_table
from ivim_bnnet.physics.models import MODELS
from ivim_bnnet.report.overview import write_overview
from ivim_bnnet.workflows.study.job import ERROR, describe_inputs, finished_record

Row = dict[str, Any]

TABLE, PAGE, GROUP_RECORD = "group.csv", "group.html", "group.json"
WHOLE_SCAN = "all voxels"
_PER_SCAN = ("checks", "exclude_volumes")  # choices that may rightly differ within a study


def summarise_study(
    layout: Layout, out: Path, *, labels: Sequence[str] = (), report: bool = True
) -> tuple[int, list[str]]:
    """Write the group's files from the finished scans. Returns their count, and the warnings."""
    check_dataset(out, [layout.root, *layout.derivatives])
    found = layout.scans(labels)
    entities = dict.fromkeys(
        key for sources in found for key, value in sources.dwi.entities.items() if value
    )
    rows: list[Row] = []
    scans: list[Row] = []
    notes: list[str] = []
    doubts: dict[str, list[str]] = defaultdict(list)
    models = [m for m in MODELS if any(Outputs(out, s.dwi, m).path(RECORD).exists() for s in found)]
    for model in models:
        records = {}
        for sources in found:
            outputs = Outputs(out, sources.dwi, model)
            name = sources.dwi.stem + (f" ({model})" if len(models) > 1 else "")
            try:
                record = records[name] = _current(sources, outputs, bool(layout.derivatives))
            except InputError as error:
                scans.append({"scan": name, "error": str(error)})
                notes.append(f"Left out {name}: {error}")
                continue
            page = outputs.path("report.html")
            link = page.relative_to(out).as_posix() if page.name in record["files"] else None
            scans.append(
                {
                    "scan": name,
                    "report": link,
                    "summary": record["summary"],
                    "warnings": doubts[name],
                }
            )
            scan = _scan_columns(sources, record, list(entities))
            rows += [scan | row for row in _regions(record)]
        for trait, odd in _differences(records).items():
            more = f" and {len(odd) - 5} more" if len(odd) > 5 else ""
            notes.append(
                f"The {trait} differs from the other scans' in {', '.join(odd[:5])}{more}."
            )
            for name in odd:
                doubts[name].append(f"The {trait} differs from the other scans'.")
    if not rows:
        raise InputError(
            "\n".join([f"{out}: No scan has finished results. Run `participant` first.", *notes])
        )
    with locked(out, out / GROUP_RECORD), staged(out, GROUP_RECORD, overwrite=True) as folder:
        write_table(folder / TABLE, rows)
        if report:
            if len(models) > 1:
                rows = [row | {"scan": f"{row['scan']} ({row['model']})"} for row in rows]
            write_overview(folder / PAGE, rows, scans)
        files = [TABLE, GROUP_RECORD, *([PAGE] if report else [])]
        content = {"format_version": FORMAT_VERSION, "warnings": notes, "files": files}
        write_json(folder / GROUP_RECORD, content)
    return sum("error" not in scan for scan in scans), notes


def _current(sources: Sources, outputs: Outputs, with_derivatives: bool) -> dict[str, Any]:
    """The scan's record, if its results are those of the files that the data set now holds."""
    if outputs.path(ERROR).exists():
        raise InputError(read_json(outputs.path(ERROR)).get("error", "Its last fit failed."))
    if sources.problem:
        raise InputError(sources.problem)
    record = finished_record(outputs)
    if not record:
        raise InputError("It has not been fitted, or its results are incomplete.")
    now, then = describe_inputs(sources), record["study"]["inputs"]
    roles = now.keys() | then.keys() if with_derivatives else ("dwi", "bval", "bvec")
    if changed := sorted(role for role in roles if now.get(role) != then.get(role)):
        raise InputError(
            f"Its {', '.join(changed)} changed after the fit. Run `participant` again."
        )
    return record


def _scan_columns(sources: Sources, record: dict[str, Any], keys: list[str]) -> Row:
    entities = sources.dwi.entities
    return {
        "scan": sources.dwi.stem,
        # With their prefixes, as in participants.tsv. A spreadsheet would make 01 the number 1.
        "participant_id": f"sub-{entities['sub']}",
        "session_id": f"ses-{entities['ses']}" if "ses" in entities else None,
        **{key: entities.get(key) for key in keys if key not in ("sub", "ses")},
        "model": record["settings"]["model"],
        "method": record["settings"]["method"],
        "verdict": record["summary"]["verdict"],
    }


def _regions(record: dict[str, Any]) -> list[Row]:
    """Without regions, only medians: a curve pooled over different tissues would mean nothing."""
    summary = record["summary"]
    return record["study"]["regions"] or [
        {
            "region": WHOLE_SCAN,
            "parameter": name,
            "unit": "signal" if name == "S0" else record["units"][name].replace("²", "^2"),
            "voxels": summary["voxels"],
            "median": median,
            **dict.fromkeys(("estimate", "low", "high")),
        }
        for name, median in summary["medians"].items()
    ]


def _differences(records: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
    """What keeps values from being compared, and the scans that are in the minority there."""
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, record in records.items():
        traits = {
            **{key: v for key, v in record["study"]["choices"].items() if key not in _PER_SCAN},
            "version of ivim-bnnet": record["versions"]["ivim-bnnet"],
            "use of a mask": record["settings"]["mask"],
            "use of regions": bool(record["study"]["regions"]),
        }
        for key, value in traits.items():
            groups[key][json.dumps(value)].append(name)
    odd = {}
    for key, by_value in groups.items():
        _, *others = sorted(by_value.values(), key=len, reverse=True)
        if others:
            odd[key] = [name for names in others for name in names]
    return odd
