"""What the whole-scan stages found and did, in plain values. fit.json holds them as they are.

Lists by volume follow the fitted volumes. A stage that did not run leaves None.
"""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Evidence:
    """Why a stage changed the scan, or did not.

    A correction is tried only if `found` exceeds `needed`, and kept only if the scan fits better.
    """

    test: str  # what those two measure
    found: float
    needed: float
    residuals: float | None = None  # their energy after the correction over before, if it was tried
    applied: bool = False

    @property
    def shown(self) -> bool:
        """Whether the scan shows the fault."""
        return self.found > self.needed


@dataclass(frozen=True)
class Missing:
    """Samples that hold no measurement, as shares of those in tissue."""

    absent: float  # NaN, masked or zero-filled
    clipped: float  # at the top of the stored range
    thresholded: float  # set to zero below a limit
    clip_level: float | None = None


@dataclass(frozen=True)
class MeasuredNoise:
    """Medians over tissue; `Scan.noise` has the maps."""

    sigma: float
    levels: list[float]  # of the thermal noise, by volume
    floor: float  # over sigma: 1.25 for one coil, 0 for none
    coils: float
    floor_from: Literal["air", "tissue", "given", "none"]
    shared: float  # the std of errors that neighbours share, as a share of the signal
    correlation: list[float]  # of the thermal noise, one voxel along each axis
    drift: float  # the change in gain from the first volume to the last that was removed
    denoised: bool  # before the fit, so that its noise cannot be measured
    floor_error: float | None = None  # the standard deviation of `floor`, as a share of it
    sigma_given: bool = False  # by the user


@dataclass(frozen=True)
class Dropouts:
    """Samples that lost signal and were left out."""

    share: float  # of those in tissue
    by_slice: list[list[float]]  # that share in each slice (inner) of each volume (outer)
    deepest: list[float]  # by volume: the largest share of the signal that a patch lost
    bright: float = 0.0  # the share that was left out for being too bright


@dataclass(frozen=True)
class Motion:
    """How far the tissue moved."""

    corrected: bool  # False if the scan showed none, and was left untouched
    displacement_mm: list[float]  # by volume, from the maps' position
    reference: int | None  # the volume whose position the maps have; None for the mean
    kind: str | None = None  # rigid, affine, slices or deformable


@dataclass(frozen=True)
class Neighbours:
    """What the neighbouring voxels added."""

    gain: dict[str, float]  # by parameter: the median of its std over the voxel fit's
    network_hash: str
    own: float = 0.0  # the share of voxels whose samples disagreed, and that kept their own fit


@dataclass(frozen=True)
class Corrections:
    """One entry for each stage."""

    missing: Missing | None = None
    noise: MeasuredNoise | None = None
    dropouts: Dropouts | None = None
    motion: Motion | None = None
    neighbours: Neighbours | None = None
    anisotropy: bool = False  # it was taken out of the samples, for a model without directions
    evidence: dict[str, Evidence] = field(default_factory=dict)  # by stage

    @property
    def resampled(self) -> bool:
        """Whether motion was corrected."""
        return self.motion is not None and self.motion.corrected

    @property
    def smoothed(self) -> bool:
        """Whether neighbours informed the maps."""
        evidence = self.evidence.get("neighbours")
        return self.neighbours is not None and (evidence is None or evidence.applied)
