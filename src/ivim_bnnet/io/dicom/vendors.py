"""Where each maker keeps a frame's b-value and direction. The rules are those of dcm2niix."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.values import convert_value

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
_GE_COMPONENT = (0x0043_102F, "SS"), {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}
_UNIT = 0.99  # GE's vectors have three decimals, so a shorter one was shortened on purpose

Axes = Literal["patient", "image", "GE COL", "GE ROW"]


class Weighting(NamedTuple):
    """`direction` is zeros where there is none, as in a trace-weighted image."""

    b: float | None
    direction: tuple[float, ...]
    axes: Axes = "patient"  # those that the direction is given in


def maker_of(header: Dataset) -> str | None:
    """One of those that have rules of their own."""
    name = str(header.get("Manufacturer", "")).upper()
    return next((maker for maker in _PRIVATE_B if name.startswith(maker)), None)


def weighting(header: Dataset, diffusion: Dataset) -> Weighting:
    """From the standard tags of `diffusion`, or else from the maker's."""
    maker = maker_of(header)
    b = stated = diffusion.get("DiffusionBValue")
    # GE's standard tag can hold the largest b of the series.
    if maker and (b is None or maker == "GE") and (values := _private(header, *_PRIVATE_B[maker])):
        b = values[0] % 1e9 if maker == "GE" else values[0]  # some GE versions add 1e9
    for keyword, pattern in _B_IN_TEXT.items():
        if b is None and (match := re.search(pattern, str(header.get(keyword, "")))):
            b = match[1]

    holder = (diffusion.get("DiffusionGradientDirectionSequence") or [diffusion])[0]
    vector = list(holder.get("DiffusionGradientOrientation") or [])
    axes: Axes = "patient"
    if maker and (not vector or maker == "GE"):
        own = [value for tag in _PRIVATE_DIRECTION[maker] for value in _private(header, *tag)]
        vector = own or vector
        if own and maker == "GE":
            axes = "GE ROW" if header.get("InPlanePhaseEncodingDirection") == "ROW" else "GE COL"
        elif own and maker == "UIH":
            axes = "image"
    isotropic = diffusion.get("DiffusionDirectionality") == "ISOTROPIC"
    direction = np.nan_to_num(vector) if len(vector) == 3 and not isotropic else np.zeros(3)
    b, length = None if b is None else float(b), float(np.linalg.norm(direction))
    if maker == "GE" and b and length > 0:
        # In a tensor file GE reaches lower b-values by shorter vectors, and may not say so in b.
        counted = stated and abs(b - stated * length**2) <= 0.05 * b + 2.5 and b < stated
        b, direction = b * length**2 if length < _UNIT and not counted else b, direction / length
    return Weighting(b, tuple(direction), axes)


def in_patient(found: Weighting, orientation: tuple[float, ...]) -> np.ndarray:
    """The direction in LPS, for a frame with this Image Orientation (Patient)."""
    x, y, z = found.direction
    if found.axes == "patient":
        return np.array([x, y, z])
    across, down = np.reshape(orientation, (2, 3))
    normal = np.cross(across, down)
    if found.axes != "image":  # GE's are read, phase and slice, with signs that go by the plane
        coronal = np.abs(normal).argmax() == 1
        y, z = -y if coronal else y, -z
        x, y = (y, -x) if found.axes == "GE ROW" else (x, y)
    return x * across + y * down + z * normal


def component(header: Dataset) -> str:
    """GE marks phase, real and imaginary images in a tag of its own, not in the image type."""
    tag, names = _GE_COMPONENT
    values = _private(header, *tag) if maker_of(header) == "GE" else []
    return names.get(int(values[0]), "") if values else ""


def is_split(header: Dataset) -> bool:
    """Siemens XA exports series 16 as 16001, 16002 and so on, with one volume in each."""
    signs = f"{header.get('ImageType', '')} {header.get('SoftwareVersions', '')}"
    numbered = int(header.get("SeriesNumber") or 0) > 1000
    return numbered and maker_of(header) == "SIEMENS" and bool(re.search(r"MFSPLIT|XA\d", signs))


def _private(header: Dataset, tag: int, representation: str) -> list[float]:
    value: Any = header[tag].value if tag in header else None
    if isinstance(value, bytes):  # an archive or anonymiser has dropped the tag's type
        raw = RawDataElement(Tag(tag), representation, len(value), value, 0, True, True)
        value = convert_value(representation, raw)
    return [] if value is None or value == "" else np.atleast_1d(np.array(value, float)).tolist()
