"""A generated abdomen with known truth, and a simulated scan of it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ivim_bnnet.errors import InputError
from ivim_bnnet.physics.acquisition import Acquisition
from ivim_bnnet.physics.anatomy import FIELD_OF_VIEW, LESION, LIVER, REGIONS, abdomen, values_of
from ivim_bnnet.physics.breathing import Breathing, draw_breaths
from ivim_bnnet.physics.faults import Faults, Slab, dropout_loss, noise_profile, shared_gain
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.physics.simulation import add_noise, unweighted
from ivim_bnnet.runtime import on_all_cores

__all__ = ["REGIONS", "SHAPE", "SNR", "Phantom", "make_phantom"]

SHAPE = (144, 144, 21)
SNR = 30.0
MAX_SAMPLES = 1_000_000_000


class Phantom(NamedTuple):
    """`data` is (x, y, z, volumes); `labels` (see REGIONS), `truth` and `sigma` are (x, y, z)."""

    data: np.ndarray
    affine: np.ndarray
    labels: np.ndarray
    truth: dict[str, np.ndarray]  # 0 outside the body
    acquisition: Acquisition
    sigma: np.ndarray  # of one channel, in one image before averaging
    lost: np.ndarray | None  # as `data`: the share of the signal that dropouts took

    @property
    def mask(self) -> np.ndarray:
        """The body."""
        return self.truth["S0"] > 0


class SecondVisit(NamedTuple):
    """How the phantom differs at a later visit."""

    shift_mm: tuple[float, float, float] = (7.0, -6.0, 4.0)
    bend_mm: float = 5.0  # the largest displacement along each axis by a smooth deformation
    lesion: float = 1 / 3  # the share by which its D has risen
    gain: float = 0.8

    def places(self, axes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Where the tissue at these points lay at the first visit."""
        x, y, z = axes
        bends = np.sin(3 * y + z), np.cos(2.5 * x - z), np.sin(2 * x + 2 * y) * (z.size > 1)
        moves = zip(axes, self.shift_mm, bends, FIELD_OF_VIEW / 2, strict=True)
        return [at - (shift + self.bend_mm * bend) / half for at, shift, bend, half in moves]


def make_phantom(
    bvals: ArrayLike | Acquisition = PUBLISHED_BVALS,
    shape: Sequence[int] = SHAPE,
    snr: float = SNR,
    seed: int = 0,
    noise: str = "rician",
    *,
    model: str = "biexp",
    faults: Faults | None = None,
    vessels: bool | None = None,
    visit: SecondVisit | None = None,
) -> Phantom:
    """Scan the phantom. `vessels` adds small structures, outside every region; by default
    only where it breathes, since they show the motion. The truth has the mean position.

    `snr` is the liver's at b = 0, over the noise of one channel at the image's edge.
    """
    acquisition, definition, faults = Acquisition.of(bvals), get_model(model), faults or Faults()
    if not isinstance(faults, Faults):
        raise InputError(f"Give the faults as Faults(coils=8, ...), not {faults!r}.")
    count = len(acquisition)
    if len(shape) != 3 or min(shape) < 1 or math.prod(shape) * count > MAX_SAMPLES:
        raise InputError(
            f"The shape must be three sizes from 1 up, with at most {MAX_SAMPLES:,} samples in "
            f"all volumes together, not {tuple(shape)}."
        )
    if not snr >= 0.01 or seed < 0:
        raise InputError("A phantom needs an SNR of at least 0.01 and a seed of 0 or more.")
    if faults.coils > 1 and noise == "gaussian":
        raise InputError("Several coils raise the floor of magnitudes. Gaussian noise has none.")
    inputs = definition.inputs(acquisition)
    slab = Slab(tuple(shape), FIELD_OF_VIEW / shape)
    vessels = faults.breathing > 0 if vessels is None else vessels
    labels, truth = abdomen(visit.places(slab.axes) if visit else slab.axes, definition, vessels)
    if visit:
        for name in (q.name for q in definition.quantities if q.name in ("D", "AD", "RD")):
            truth[name][labels == LESION] *= 1 + visit.lesion
        truth["S0"] *= visit.gain
    body = truth["S0"] > 0
    tissue = {name: values[body] for name, values in truth.items()}
    liver = unweighted(definition, acquisition, values_of(LIVER, definition))
    sigma = np.float32(liver / snr * (visit.gain if visit else 1)) * noise_profile(
        slab, faults.noise_map
    )
    stated = np.ones(count) if acquisition.averages is None else acquisition.averages
    gains = 1 - faults.drift * np.linspace(0, 1, count, dtype=np.float32)
    # Pulsation shifts the phase in proportion to the gradient's strength, and so to the root of b.
    chances = faults.dropouts * np.sqrt(acquisition.bvals / acquisition.bvals.max())
    breaths = None
    if faults.breathing:
        rng = np.random.default_rng([seed, 0, 3])
        breaths = draw_breaths(body, slab.spacing, count, Breathing(faults.breathing), rng)
    data = np.empty((*shape, count), np.float32, order="F")
    lost = np.empty_like(data) if faults.dropouts else None
    settings, member = np.unique(inputs, axis=1, return_inverse=True)

    def scan(setting: int) -> None:
        clean = np.zeros(shape, np.float32, order="F")
        clean[body] = definition.signal_at(settings[:, [setting]], tissue)[:, 0]
        for volume in np.flatnonzero(member == setting).tolist():
            # Each has a generator of its own, so that one fault does not redraw the others.
            thermal, pulse, patches = (
                np.random.default_rng([seed, volume, *more]) for more in ([], [1], [2])
            )
            image = gains[volume] * (clean if breaths is None else breaths.move(clean, volume))
            if lost is not None:
                lost[..., volume] = dropout_loss(slab, body, chances[volume], pulse)
                image *= 1 - lost[..., volume]
            if faults.shared:
                image *= shared_gain(slab, faults.shared, patches)
            data[..., volume] = add_noise(
                image.T,
                sigma.T,
                noise,
                thermal,
                coils=faults.coils,
                averages=faults.averages * stated[volume],
                correlation=faults.correlation,
            ).T

    on_all_cores(scan, range(settings.shape[1]))
    affine = np.diag([*slab.spacing, 1.0])
    affine[:3, 3] = (slab.spacing - FIELD_OF_VIEW) / 2
    return Phantom(data, affine, labels, truth, acquisition, sigma, lost)
