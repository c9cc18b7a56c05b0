"""What a reader returns: the volumes of one file or series, and what came with them."""

from dataclasses import dataclass, field

import numpy as np

from ivim_bnnet.io.nifti import Image


@dataclass(frozen=True, eq=False)
class Piece:
    """A whole scan, or a part of one. `image.data` is (x, y, z, volumes)."""

    source: str  # for errors only, as a path may name a patient
    image: Image
    # By the names of Acquisition, with directions in RAS. Those from a list may have any length.
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    bval_source: str = ""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        """Of volumes."""
        return self.image.data.shape[3]
