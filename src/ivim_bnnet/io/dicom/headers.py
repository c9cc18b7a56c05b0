"""What the headers in a DICOM folder say: its series, and each frame's place and b-value."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.misc import is_dicom
from pydicom.uid import ParametricMapStorage

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom import vendors

MAX_FILES = 500_000


@dataclass(frozen=True)
class DicomFrame:
    """One 2-D image: a classic file, a mosaic or grid of slices, or a frame of an enhanced file."""

    path: Path
    index: int | None  # within an enhanced file
    uids: tuple[str, str]  # SOP class and instance
    series: int
    number: int  # instance number
    kinds: frozenset[str]  # the words of its image type
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixels: int
    weighting: vendors.Weighting
    echo_time: float | None
    averages: float | None
    reference: str  # Frame of Reference UID

    @property
    def b(self) -> float | None:
        return self.weighting.b


@dataclass(frozen=True)
class DicomSeries:
    """`label` is what --series takes."""

    label: str
    description: str
    frames: list[DicomFrame]


def read_series(folders: Sequence[Path]) -> tuple[list[DicomSeries], int]:
    """The image series under `folders` by number, and how many DICOM files could not be read."""
    frames: dict[tuple[str, ...], list[DicomFrame]] = defaultdict(list)
    descriptions: dict[tuple[str, ...], str] = {}
    damaged = 0
    for path in (path for folder in folders for path in _files(folder)):
        try:
            if not is_dicom(path):
                continue
            header = dcmread(path, stop_before_pixels=True)
            if found := list(_frames(path, header)):
                key = _identity(header)
                frames[key] += found
                if key not in descriptions:
                    descriptions[key] = _description(header)
        except Exception:  # pydicom has no one error type, and its messages quote header values
            damaged += 1
    numbers = {key: min(frame.series for frame in own) for key, own in frames.items()}
    shared, seen = Counter(numbers.values()), Counter[int]()
    series = []
    for number, key in sorted((number, key) for key, number in numbers.items()):
        seen[number] += 1
        label = f"{number}.{seen[number]}" if shared[number] > 1 else str(number)
        series.append(DicomSeries(label, descriptions[key], frames[key]))
    return series, damaged


def _identity(header: Dataset) -> tuple[str, ...]:
    """What the files of one acquisition share."""
    number = int(header.get("SeriesNumber") or 0)
    if vendors.is_split(header):
        keywords = ("StudyInstanceUID", "FrameOfReferenceUID", "SeriesDescription")
        return (*(str(header.get(keyword, "")) for keyword in keywords), str(number // 1000))
    return str(header.get("SeriesInstanceUID", "")), str(number)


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


def functional_group(own: Dataset, shared: Dataset, sequence: str) -> Dataset:
    """The item that applies to a frame of an enhanced file. It is empty if there is none."""
    return (own.get(sequence) or shared.get(sequence) or [Dataset()])[0]


def _frames(path: Path, header: Dataset) -> Iterator[DicomFrame]:
    derived = header.get("SOPClassUID") == ParametricMapStorage or "SegmentSequence" in header
    if "Rows" not in header or derived:
        return
    groups = header.get("PerFrameFunctionalGroupsSequence")
    shared = (header.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]

    for index, own in enumerate(groups or [Dataset()]):

        def part(sequence: str, own: Dataset = own) -> Dataset:
            """An enhanced file keeps in sequences what a classic one has at the top."""
            return (functional_group(own, shared, sequence) or header) if groups else header

        kinds = part("MRImageFrameTypeSequence").get("FrameType") or header.get("ImageType") or []
        position = part("PlanePositionSequence").get("ImagePositionPatient")
        if "VFRAME" in kinds:  # UIH's grid is a whole volume, whose slices dcm2niix places
            position = (0, 0, 0)
        orientation = part("PlaneOrientationSequence").get("ImageOrientationPatient")
        if not position or not orientation:  # a screenshot or a scanned form
            continue
        component = part("MRImageFrameTypeSequence").get("ComplexImageComponent", "")
        echo_time = part("MREchoSequence").get("EffectiveEchoTime") or header.get("EchoTime")
        averages = part("MRAveragesSequence").get("NumberOfAverages")
        yield DicomFrame(
            path=path,
            index=index if groups else None,
            uids=(header.get("SOPClassUID", ""), header.get("SOPInstanceUID", "")),
            series=int(header.get("SeriesNumber") or 0),
            number=int(header.get("InstanceNumber") or 0),
            kinds=frozenset([*np.atleast_1d(kinds).tolist(), component, vendors.component(header)]),
            position=tuple(np.reshape(np.array(position, float), 3)),
            orientation=tuple(np.reshape(np.array(orientation, float), 6)),
            pixels=header.Rows * header.Columns,
            weighting=vendors.weighting(header, part("MRDiffusionSequence")),
            echo_time=float(echo_time) if echo_time else None,
            # GE writes partial Fourier as less than one average.
            averages=max(float(averages), 1.0) if averages else None,
            reference=str(header.get("FrameOfReferenceUID") or ""),
        )
