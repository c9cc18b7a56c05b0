"""Converts DICOM volumes with dcm2niix, which knows each maker's mosaics, scaling and compression.

It is given one volume at a time. Given a whole series, it writes no b-values for derived images,
and removes trace-weighted volumes as ADC maps once two volumes have a b-value near 0.
"""

import functools
import itertools
import struct
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import dcm2niix
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.uid import generate_uid

from ivim_bnnet.errors import InputError
from ivim_bnnet.io.dicom.volumes import Volume
from ivim_bnnet.io.nifti import Image, read_image
from ivim_bnnet.runtime import cores

# Ignore the user's defaults; keep derived images; no sidecar, comment, rotation or compression.
_OPTIONS = ["-g", "i", "-i", "n", "-b", "n", "-c", "", "-x", "i", "-z", "n", "-m", "y", "-s", "y"]

# All that an extract of an enhanced file needs beside its pixel module and functional groups.
_KEPT = ("SOPClassUID", "Modality", "Manufacturer", "ImageType", "SharedFunctionalGroupsSequence")
_KEPT_PER_FRAME = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "RealWorldValueMappingSequence",
)
_PHILIPS_FRAME, _PHILIPS_SCALE = 0x2005_140F, 0x2005_100E


def convert(volumes: Sequence[Volume]) -> Iterator[Image]:
    """The image of each volume. No file that is written on the way names the patient."""
    read, reading = functools.cache(_read_enhanced), threading.Lock()

    def convert_one(number: int, volume: Volume) -> Image:
        image = convert_part(number, volume)
        if volume.imaginary is None:
            return image
        imaginary = convert_part(number, volume.imaginary).data
        return replace(image, data=np.hypot(image.data, imaginary, dtype=np.float32))

    def convert_part(number: int, volume: Volume) -> Image:
        with TemporaryDirectory(prefix="ivim-bnnet-") as name:
            folder = Path(name)
            paths = [frame.path for frame in volume.frames]
            if volume.frames[0].index is not None:
                paths = [folder / "extract.dcm"]
                with reading:
                    _extract(volume, read).save_as(paths[0], enforce_file_format=True)
            status = _run(paths, folder)
            results = list(folder.glob("*.nii"))
            if status or len(results) != 1:
                # Its own words are not passed on: they hold paths and header values.
                raise InputError(
                    f"dcm2niix could not convert volume {number} (b = {volume.b:g}; exit status "
                    f"{status}). If the temporary folder has room, a file may be cut short: "
                    "export the series again."
                )
            return read_image(results[0])

    with ThreadPoolExecutor(min(cores(), 4)) as pool:  # each holds a volume's files open
        yield from pool.map(convert_one, itertools.count(), volumes)


def _run(paths: list[Path], folder: Path) -> int:
    with ExitStack() as stack:
        names, handles = [str(path.resolve()) for path in paths], []
        if sys.platform == "linux":
            # File names often hold the patient's, and a killed process leaves the list behind.
            handles = [stack.enter_context(path.open("rb")).fileno() for path in paths]
            names = [f"/dev/fd/{handle}" for handle in handles]
        (folder / "files.txt").write_text("\n".join(names) + "\n", encoding="utf-8")
        arguments = [*_OPTIONS, "-f", "volume", "-o", ".", "files.txt"]
        return dcm2niix.main(
            arguments, cwd=folder, pass_fds=handles, capture_output=True
        ).returncode


def _extract(volume: Volume, read: Callable[[Path], tuple[Dataset, list[bytes]]]) -> Dataset:
    """An enhanced file that holds only this volume, and nothing on the patient."""
    extract = Dataset()
    extract.PerFrameFunctionalGroupsSequence = []
    pixels = []
    for frame in volume.frames:
        source, frames = read(frame.path)
        pixels.append(frames[frame.index or 0])
        groups = source.PerFrameFunctionalGroupsSequence[frame.index]
        kept = Dataset({groups[key].tag: groups[key] for key in _KEPT_PER_FRAME if key in groups})
        extract.PerFrameFunctionalGroupsSequence.append(kept)
        if _PHILIPS_FRAME in groups and _PHILIPS_SCALE in (private := groups[_PHILIPS_FRAME][0]):
            kept.add(private[_PHILIPS_SCALE])
    extract.update(source.group_dataset(0x0028))
    extract.update({source[key].tag: source[key] for key in _KEPT if key in source})
    extract.NumberOfFrames = len(pixels)
    extract.SOPInstanceUID = generate_uid()
    extract.file_meta = FileMetaDataset()
    syntax = extract.file_meta.TransferSyntaxUID = source.file_meta.TransferSyntaxUID
    data = encapsulate(pixels) if syntax.is_encapsulated else b"".join(pixels)
    extract.add_new("PixelData", "OB" if syntax.is_encapsulated else "OW", data)
    return extract


def _read_enhanced(path: Path) -> tuple[Dataset, list[bytes]]:
    """The header, and the stored bytes of each frame."""
    try:
        source = dcmread(path)
        data, count = source.PixelData, len(source.PerFrameFunctionalGroupsSequence)
        del source.PixelData
        if source.file_meta.TransferSyntaxUID.is_encapsulated:
            frames = list(generate_frames(data, number_of_frames=count))
        else:
            size = source.Rows * source.Columns * source.BitsAllocated // 8
            frames = [data[end - size : end] for end in range(size, len(data) + 1, size)]
    except KeyError, AttributeError, TypeError, ValueError, EOFError, struct.error:
        frames, count = [], 1
    if len(frames) < count:
        raise InputError("A DICOM file lacks pixels and may be cut short: export the series again.")
    return source, frames
