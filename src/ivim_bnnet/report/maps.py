"""Which maps are shown, and on what scales. The page and the notebook share these."""

from dataclasses import dataclass

import numpy as np

from ivim_bnnet.physics.noise import Noise
from ivim_bnnet.report.quantities import quantities, quantity, round_ticks
from ivim_bnnet.report.slices import View
from ivim_bnnet.result import FitData


@dataclass(frozen=True)
class Map:
    """Slices, (slices, rows, columns) in `unit` and NaN where nothing is shown, on 0 to `top`."""

    key: str  # of its array in the page
    title: str
    unit: str
    values: np.ndarray
    colours: str
    percentile: float = 99.5  # of the values, that the scale reaches
    ceiling: float = np.inf  # times their median, that it does not pass

    @property
    def empty(self) -> bool:
        """Whether no voxel has a value."""
        return not np.isfinite(self.values).any()

    @property
    def top(self) -> float:
        """A round value that few voxels exceed."""
        sample = self.values.ravel()[:: self.values.size // 50_000 | 1]
        sample = sample[np.isfinite(sample)]
        if sample.size < 1000:
            sample = self.values[np.isfinite(self.values)]
        median, highest = np.percentile(sample, [50, self.percentile]) if sample.size else (0, 0)
        if median > 0:
            highest = min(highest, self.ceiling * median)
        return float(round_ticks(0, max(float(highest), 0), 10)[-1])

    def indices(self, levels: int) -> np.ndarray:
        """Bytes along the scale, in only so many `levels`, which pack tighter. 0 for no value."""
        with np.errstate(over="ignore"):
            scaled = np.clip(self.values * np.float32(levels / self.top), 0, levels - 1)
        return np.fmax(scaled, 0).astype(np.uint8) * np.uint8(256 // levels)


def parameter_maps(fit: FitData, view: View) -> list[tuple[Map, Map]]:
    """Each parameter's estimate and its standard deviation, in the voxels that have signal."""
    blank, spread = _blank(fit, view), fit.settings.definition.spread
    return [
        (
            Map(
                f"estimate {q.name}",
                q.label,
                q.unit,
                view.take(fit.estimate[q.name]) * q.factor + blank,
                "viridis",
                ceiling=6 if q.name == "S0" else np.inf,
            ),
            Map(
                f"std {q.name}",
                f"{spread} of {q.label}",
                q.unit,
                view.take(fit.std[q.name]) * q.factor + blank,
                "magma",
                ceiling=5,
            ),
        )
        for q in quantities(fit.model)
    ]


def noise_map(fit: FitData, view: View) -> Map:
    """σ in the voxels that have signal."""
    values = view.take(fit.sigma) + _blank(fit, view)
    return Map("sigma", "Noise σ", quantity("S0").unit, values, "magma", ceiling=5)


def thermal_map(fit: FitData, view: View, noise: Noise) -> Map:
    """The thermal noise that was measured from the scan, in a typical volume."""
    values = view.take(noise.sigma) * np.median(noise.levels) + _blank(fit, view)
    return Map("thermal", "Thermal noise", quantity("S0").unit, values, "magma", ceiling=5)


def left_out_map(fit: FitData, view: View) -> Map:
    """The share of each voxel's samples that do not count."""
    values = 100 * (1 - view.take(fit.kept)) + _blank(fit, view)
    return Map("left out", "Samples left out", "%", values, "magma", percentile=99.9, ceiling=10)


def anatomy(fit: FitData, view: View) -> Map:
    """The sum of a few volumes at the lowest b-value, also outside the mask. S0 without a scan."""
    volumes = [fit.estimate["S0"]]
    if fit.scan is not None:
        lowest = np.flatnonzero(fit.scan.acquisition.shells.member == 0)[:4]
        volumes = [fit.scan.data[..., volume] for volume in lowest]
    with np.errstate(over="ignore", invalid="ignore"):
        total = sum(view.take(volume).astype(np.float32) for volume in volumes)
    # The power keeps tissue visible beside bright fluid.
    return Map("anatomy", "Anatomy", "", np.abs(total) ** 0.75, "gray")


def _blank(fit: FitData, view: View) -> np.ndarray:
    return np.where(view.take(fit.has_signal), np.float32(0), np.float32(np.nan))
