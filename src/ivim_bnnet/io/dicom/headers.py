"""What the headers in a DICOM folder say: its series, and each frame's place and b-value."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.misc import is_dicom
from pydicom.tag import Tag
from pydicom.uid import ParametricMapStorage
from pydicom.values import convert_value

from ivim_bnnet.errors import InputError

MAX_FILES = 500_000

# Tags with their value representations, by the start of the maker's name.
_PRIVATE_B = {
    "GE": (0x0043_1039, "IS"),
    "PHILIPS": (0x2001_1003, "FL"),
    "SIEMENS": (0x0019_100C, "IS"),
    "UIH": (0x0065_1009, "FD"),
}
_PRIVATE_DIRECTION = {
    "GE": ((0x0019_10BB, "DS"), (0x0019_10BC, "DS"), (0x0019_10BD, "DS")),
    "PHILIPS": ((0x2005_10B0, "FL"), (0x2005_10B1, "FL"), (0x2005_10B2, "FL")),
    "SIEMENS": ((0x0019_100E, "FD"),),
    "UIH": ((0x0065_1037, "FD"),),
}
# Older scanners keep b in text: `*ep_b50t` from Siemens, `b=50(x,y,z)` from Canon and Toshiba.
_B_IN_TEXT = {"SequenceName": r"ep_b(\d+)(?:t|#\d+)?$", "ImageComments": r"^b=([\d.]+)"}


@dataclass(frozen=True)
class Frame:
    """One 2-D image: a classic file, a mosaic, or a frame of an enhanced file."""

    path: Path
    index: int | None  # within an enhanced file
    uids: tuple[str, str]  # SOP class and instance
    number: int  # instance number
    kinds: frozenset[str]  # the words of its image type
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    b: float | None
    direction: tuple[float, ...]  # zeros where there is none, as in a trace-weighted image
    echo_time: float | None


@dataclass(frozen=True)
class Series:
    """`label` is what --series takes."""

    label: str
    description: str
    frames: list[Frame]


def read_series(folder: Path) -> tuple[list[Series], int]:
    """The image series under `folder` by number, and how many DICOM files could not be read."""
    frames: dict[tuple[int, str], list[Frame]] = defaultdict(list)
    descriptions: dict[tuple[int, str], str] = {}
    damaged = 0
    for path in _files(folder):
        try:
            if not is_dicom(path):
                continue
            header = dcmread(path, stop_before_pixels=True)
            if found := list(_frames(path, header)):
                key = (int(header.get("SeriesNumber") or 0), header.get("SeriesInstanceUID", ""))
                frames[key] += found
                if key not in descriptions:
                    descriptions[key] = _description(header)
        except Exception:  # pydicom has no one error type, and its messages quote header values
            damaged += 1
    shared, seen = Counter(number for number, _ in frames), Counter[int]()
    series = []
    for key in sorted(frames):
        number = key[0]
        seen[number] += 1
        label = f"{number}.{seen[number]}" if shared[number] > 1 else str(number)
        series.append(Series(label, descriptions[key], frames[key]))
    return series, damaged


def _files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, _, names in os.walk(folder):
        found += (Path(parent, name) for name in names)
        if len(found) > MAX_FILES:
            raise InputError(f"The folder holds over {MAX_FILES} files. Give one exam's folder.")
    return sorted(path for path in found if path.is_file())


def _description(header: Dataset) -> str:
    """Operators type this, at times with the patient's name or number. Then it is withheld."""
    text = str(header.get("SeriesDescription") or header.get("ProtocolName") or "")
    private = " ".join(
        str(header.get(keyword) or "")
        for keyword in ("PatientName", "PatientID", "PatientBirthDate", "AccessionNumber")
    )
    if any(word in text.casefold() for word in re.findall(r"[^\W_]{2,}", private.casefold())):
        return "(description withheld)"
    return "".join(filter(str.isprintable, text))


def _frames(path: Path, header: Dataset) -> Iterator[Frame]:
    if "Rows" not in header or header.get("SOPClassUID") == ParametricMapStorage:
        return
    groups = header.get("PerFrameFunctionalGroupsSequence")
    shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]

    for index, own in enumerate(groups or [Dataset()]):

        def part(sequence: str, own: Dataset = own) -> Dataset:
            """An enhanced file keeps in sequences what a classic one has at the top."""
            return (own.get(sequence) or shared.get(sequence) or [header])[0] if groups else header

        position = part("PlanePositionSequence").get("ImagePositionPatient")
        orientation = part("PlaneOrientationSequence").get("ImageOrientationPatient")
        if not position or not orientation:  # a screenshot or a scanned form
            continue
        kinds = part("MRImageFrameTypeSequence").get("FrameType") or header.get("ImageType") or []
        component = part("MRImageFrameTypeSequence").get("ComplexImageComponent", "")
        echo_time = part("MREchoSequence").get("EffectiveEchoTime") or header.get("EchoTime")
        b, direction = _weighting(header, part("MRDiffusionSequence"))
        yield Frame(
            path=path,
            index=index if groups else None,
            uids=(header.get("SOPClassUID", ""), header.get("SOPInstanceUID", "")),
            number=int(header.get("InstanceNumber") or 0),
            kinds=frozenset([*np.atleast_1d(kinds).tolist(), component]),
            position=tuple(np.reshape(np.array(position, float), 3)),
            orientation=tuple(np.reshape(np.array(orientation, float), 6)),
            b=b,
            direction=tuple(direction),
            echo_time=float(echo_time) if echo_time else None,
        )


def _weighting(header: Dataset, diffusion: Dataset) -> tuple[float | None, np.ndarray]:
    """The b-value and gradient direction, from the standard tags or else from the maker's."""
    name = str(header.get("Manufacturer", "")).upper()
    maker = next((maker for maker in _PRIVATE_B if name.startswith(maker)), None)
    b = diffusion.get("DiffusionBValue")
    if b is None and maker and (values := _private(header, *_PRIVATE_B[maker])):
        b = values[0] % 1e9 if maker == "GE" else values[0]  # some GE versions add 1e9
    for keyword, pattern in _B_IN_TEXT.items():
        if b is None and (match := re.search(pattern, str(header.get(keyword, "")))):
            b = match[1]

    holder = (diffusion.get("DiffusionGradientDirectionSequence") or [diffusion])[0]
    vector = list(holder.get("DiffusionGradientOrientation") or [])
    if maker and (not vector or maker == "GE"):
        parts = [_private(header, *tag) for tag in _PRIVATE_DIRECTION[maker]]
        vector = [value for values in parts for value in values] or vector
    isotropic = diffusion.get("DiffusionDirectionality") == "ISOTROPIC"
    direction = np.nan_to_num(vector) if len(vector) == 3 and not isotropic else np.zeros(3)
    if b is None:
        return None, direction
    length = np.linalg.norm(direction)
    if maker == "GE" and length > 0:
        # GE writes the series' highest b in every file, and reaches lower ones by shorter vectors.
        return float(b) * (float(length) ** 2 if length < 0.97 else 1), direction / length
    return float(b), direction


def _private(header: Dataset, tag: int, representation: str) -> list[float]:
    value: Any = header[tag].value if tag in header else None
    if isinstance(value, bytes):  # an archive or anonymiser has dropped the tag's type
        raw = RawDataElement(Tag(tag), representation, len(value), value, 0, True, True)
        value = convert_value(representation, raw)
    return [] if value is None or value == "" else np.atleast_1d(np.array(value, float)).tolist()
