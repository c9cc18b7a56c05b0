"""b-values and gradient directions, from lists and from the gradient tables of other programs."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.lists import headed_columns, number_rows, one_list, read_source, without_nan
from ivim_bnnet.io.tables.reader import split_table
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.protocol import as_bvals

BVAL_SUFFIXES = (".bval", ".bvals", ".b", ".scheme", ".txt")
BVEC_SUFFIXES = (".bvec", ".bvecs")
_GAMMA = 2.6752218744e8  # of the proton, in rad/(s·T)
_LONGEST = 2  # of a direction's components. Only a b-value is larger

_PROTOCOL = "It lacks the b-values. Convert the scan with dcm2niix, which writes .bval and .bvec."
# Formats that are not read: a sign of each, its name, and the way from it to b-values.
_OTHER_FORMATS = (
    (r"(?im)^ *(\[directions\s*=|vector\s*\[)", "a Siemens direction set (.dvs)", _PROTOCOL),
    (r"(?m)\A(#.*\n|\s)*\d+ *\n( *-?[01]\.\d+){3} *$", "a GE or Camino direction set", _PROTOCOL),
    (r'\A\s*\{\s*"', "a JSON sidecar", _PROTOCOL),
    (r"\ANRRD\d", "an NRRD header", "Give it as the scan, and leave out --bval."),
    (r"\A# === DATA DESCRIPTION", "a Philips PAR file", "Give it as the scan, without --bval."),
    (r"\Amrtrix image", "an MRtrix image", "Convert it with mrconvert -export_grad_fsl."),
    (r"(?m)^(dro|bvalue) \d+ \d", "a Varian procpar file", "Type the values of its `bvalue`."),
)


class Gradients(NamedTuple):
    """What a file says of each volume."""

    bvals: np.ndarray
    bvecs: np.ndarray | None = None  # (volumes, 3), in the file's own frame
    te: np.ndarray | None = None  # ms
    notes: tuple[str, ...] = ()  # how it was read, if it is no plain list
    in_scanner: bool = False  # the directions are in RAS, not along the image's axes


def read_gradients(source: str | Path, whole: bool = True) -> Gradients:
    """Read a list, typed or in a file, an MRtrix table, a Camino scheme or a Bruker method file.

    Unless `whole`, it may describe a piece of a scan, such as its b = 0 alone.
    """
    name, text = read_source(source, "--bval")
    with naming(name):
        found = _gradients(text)
        gradients = found if isinstance(found, Gradients) else Gradients(_plain_list(found))
        return gradients._replace(
            bvals=(as_bvals if whole else np.asarray)(without_nan(gradients.bvals)),
            bvecs=None if gradients.bvecs is None else np.nan_to_num(gradients.bvecs),
        )


def read_bvals(source: str | Path) -> np.ndarray:
    """The b-values of `read_gradients` in s/mm², (volumes,)."""
    return read_gradients(source).bvals


def read_bvecs(path: str | Path) -> np.ndarray:
    """Gradient directions, (volumes, 3), from three rows, three columns or a gradient table."""
    name, text = read_source(Path(path), "--bvec")
    with naming(name):
        found = _gradients(text)
        directions = found.bvecs if isinstance(found, Gradients) else _as_directions(found)
        if directions is None:
            raise InputError("Gradient directions must be three rows or three columns.")
        if not _are_short(directions):
            raise InputError(f"A gradient direction reaches {np.nanmax(np.abs(directions)):g}.")
    return np.nan_to_num(directions)  # which some converters give as the direction of b = 0


def beside(image: str | Path, *suffixes: str) -> Path | None:
    """The file with the image's name and the first of `suffixes` that exists, in any case."""
    image = Path(image)
    stem = re.sub(r"(?i)\.(nii|hdr|img)(\.\w+)?$", "", image.name)
    # FSL's own layout is data.nii.gz with files called bvals and bvecs.
    names = [stem + suffix for suffix in suffixes] + [suffix[1:] for suffix in suffixes[:2]]
    present = {path.name.lower(): path for path in sorted(image.parent.iterdir())}
    for name in names:
        for path in (image.with_name(name), present.get(name.lower())):
            if path is not None and path.is_file():
                return path
    return None


def _gradients(text: str) -> Gradients | list[np.ndarray]:
    """A gradient table, or else the rows of numbers."""
    for sign, name, remedy in _OTHER_FORMATS:
        if re.search(sign, text[:100_000]):
            raise InputError(f"This is {name}. {remedy}")
    if re.search(r"(?m)^##\$", text):
        return _bruker(text)
    if version := re.search(r"(?m)^ *VERSION: *(\w+)", text):
        return _camino(version[1].upper(), number_rows(text.replace(version[0], "")))
    if "bvals" in (found := headed_columns(split_table(text))):
        axes = [found[axis] for axis in "xyz" if axis in found]
        bvecs = np.column_stack(axes) if len(axes) == 3 else None
        note = "The b-values are a table's column that is headed b."
        return Gradients(found["bvals"], bvecs, found.get("te"), (note,))
    rows = number_rows(text)
    return _four_columns(rows) or rows


def _four_columns(rows: list[np.ndarray]) -> Gradients | None:
    """MRtrix's x y z b or DSI Studio's b x y z, in columns or in rows."""
    if len(rows) < 2 or len({len(row) for row in rows}) > 1:
        return None
    for table in (np.array(rows), np.array(rows).T):
        for at, order in ((3, "x y z b, as MRtrix has it"), (0, "b x y z")):
            if table.shape[1] != 4 or _are_short(table):
                continue
            if _are_short(bvecs := np.delete(table, at, axis=1)):
                note = f"The b-values and directions are from a table of {order}."
                return Gradients(table[:, at], bvecs, notes=(note,), in_scanner=at == 3)
    return None


def _camino(version: str, rows: list[np.ndarray]) -> Gradients:
    widths, note = {len(row) for row in rows}, "The b-values are from a Camino scheme file."
    if version in ("BVECTOR", "2") and widths == {4}:
        table = np.array(rows)
        scale = 1e-6 if table[:, 3].max() > 1e5 else 1  # mostly s/m², but any unit is allowed
        return Gradients(table[:, 3] * scale, table[:, :3], notes=(note,))
    if version in ("STEJSKALTANNER", "1") and widths == {7}:
        table = np.array(rows)
        strength, separation, duration, echo = table[:, 3:].T  # T/m and seconds
        bvals = (_GAMMA * strength * duration) ** 2 * (separation - duration / 3) * 1e-6
        te = 1e3 * echo if echo.min() > 0 else None
        return Gradients(np.round(bvals, 2), table[:, :3], te, (note,))
    raise InputError(
        "This Camino scheme is neither BVECTOR with four columns nor STEJSKALTANNER with seven. "
        "Convert it with Camino's scheme2fsl."
    )


def _bruker(text: str) -> Gradients:
    """The effective b-values count the imaging gradients too, and list every volume."""

    def parameter(name: str) -> np.ndarray:
        found = re.search(rf"(?m)^##\${name}=(?:\([\d, ]*\))?([^#$]*)", text)
        # ParaVision 360 writes a run of equal values as @5*(0).
        values = re.sub(
            r"@(\d{1,5})\*\(([^)]{1,30})\)",
            lambda run: f"{run[2]} " * int(run[1]),
            found[1] if found else "",
            count=100,
        )
        return np.concatenate(number_rows(values)) if values.strip() else np.empty(0)

    bvals, gradients = parameter("PVM_DwEffBval"), parameter("PVM_DwGradVec")
    if not bvals.size:
        raise InputError(
            "This Bruker parameter file lacks PVM_DwEffBval. Give the diffusion scan's `method` "
            "file, or convert the scan with BrkRaw."
        )
    note = "The b-values are the effective ones (PVM_DwEffBval) of a Bruker method file."
    if gradients.size != 3 * bvals.size:
        return Gradients(bvals, notes=(note,))
    gradients = gradients.reshape(-1, 3)  # as shares of the strongest that the scanner has
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    return Gradients(bvals, gradients / np.where(lengths > 0, lengths, 1), notes=(note,))


def _plain_list(rows: list[np.ndarray]) -> np.ndarray:
    if len(rows) > 1 and _as_directions(rows) is not None and _are_short(np.concatenate(rows)):
        raise InputError(
            "These are gradient directions (.bvec), not b-values. Give the .bval file."
        )
    if len(rows) > 5 and {len(row) for row in rows} in ({6}, {9}) and min(map(min, rows)) < 0:
        raise InputError("These are b-matrices. Convert them with AFNI's 1dDW_Grad_o_Mat++.")
    return one_list(rows)


def _are_short(values: np.ndarray) -> bool:
    return not np.any(np.abs(values) > _LONGEST)


def _as_directions(rows: list[np.ndarray]) -> np.ndarray | None:
    widths = {len(row) for row in rows}
    if len(rows) == 3 and len(widths) == 1:
        return np.array(rows).T
    return np.array(rows) if widths == {3} else None
