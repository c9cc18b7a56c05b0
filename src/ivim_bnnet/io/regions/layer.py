"""A label image, as any file of regions holds one or more."""

from dataclasses import dataclass

from ivim_bnnet.io.nifti import Image


@dataclass(frozen=True, eq=False)
class Layer:
    """Regions that do not overlap."""

    image: Image  # (x, y, z)
    names: dict[int, str] | None = None  # by label, where the file has them
    note: str = ""  # how it was read
    placed: bool = False  # its grid was built from positions in the patient, and is beyond doubt
