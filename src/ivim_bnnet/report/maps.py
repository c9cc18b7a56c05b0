"""Which maps are shown, and on what scales. The page and the notebook share these."""

from dataclasses import dataclass

import numpy as np

from ivim_bnnet.report.quantities import quantity, round_ticks
from ivim_bnnet.report.slices import View
from ivim_bnnet.result import Fit

LEVELS = 255


@dataclass(frozen=True)
class Map:
    """Slices, (slices, rows, columns) in `unit` and NaN where nothing is shown, on 0 to `top`."""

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

    def indices(self, top: float) -> np.ndarray:
        """Bytes: 1 to LEVELS along the scale, and 0 where there is no value."""
        with np.errstate(over="ignore"):
            scaled = np.clip(self.values * np.float32((LEVELS - 1) / top) + 1.5, 1, LEVELS)
        return np.fmax(scaled, 0).astype(np.uint8)


def parameter_maps(fit: Fit, view: View) -> list[tuple[Map, Map]]:
    """Each parameter's estimate and its standard deviation, in the voxels that have signal."""
    blank, spread = _blank(fit, view), fit.settings.definition.spread
    return [
        (
            Map(
                q.label,
                q.unit,
                view.take(fit.estimate[q.name]) * q.factor + blank,
                "viridis",
                ceiling=6 if q.name == "S0" else np.inf,
            ),
            Map(
                f"{spread} of {q.label}",
                q.unit,
                view.take(fit.std[q.name]) * q.factor + blank,
                "magma",
                ceiling=5,
            ),
        )
        for q in map(quantity, fit.model.names)
    ]


def noise_map(fit: Fit, view: View) -> Map:
    """σ in every fitted voxel."""
    return Map("Noise σ", quantity("S0").unit, view.take(fit.sigma), "magma", ceiling=5)


def anatomy(fit: Fit, view: View) -> Map:
    """The sum of a few volumes at the lowest b-value, also outside the mask."""
    lowest = np.flatnonzero(fit.bvals[fit.used] == fit.bvals.min())[:4]
    with np.errstate(over="ignore", invalid="ignore"):
        total = sum(
            view.take(fit.samples.data[..., volume]).astype(np.float32) for volume in lowest
        )
    # The power keeps tissue visible beside bright fluid.
    return Map("Anatomy", "", np.abs(total) ** 0.75, "gray")


def central_slice(shown: np.ndarray) -> int:
    """The slice that halves the count of `shown`, (slices, rows, columns)."""
    counts = np.cumsum(shown.sum(axis=(1, 2)))
    return int(np.searchsorted(counts, counts[-1] / 2))


def _blank(fit: Fit, view: View) -> np.ndarray:
    return np.where(view.take(fit.has_signal), np.float32(0), np.float32(np.nan))
