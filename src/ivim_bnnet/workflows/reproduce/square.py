"""Experiment 2: which map finds a square of added noise?"""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import mannwhitneyu

from ivim_bnnet.errors import InputError
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.io.text import naming
from ivim_bnnet.physics.acquisition import shells_of
from ivim_bnnet.physics.phantom import SHAPE, make_phantom
from ivim_bnnet.physics.protocol import PUBLISHED_BVALS
from ivim_bnnet.workflows.reproduce.plan import (
    EXACT,
    MAIN,
    PAPER,
    PARAMETERS,
    READINGS,
    Plan,
    trained,
)
from ivim_bnnet.workflows.reproduce.table import Row
from ivim_bnnet.workflows.scan.inputs import read_scan

PERCENTILE = 99.8
SHOWN = [
    ("mean/std", "D"),
    ("mean/std", "Dstar"),
    ("std/mean", "all"),
    ("std", "D"),
    ("sigma", None),
]


class SquareScene(NamedTuple):
    """One slice with the noise added.

    The abstract is about single voxels. With three axes, `data` is fitted as independent curves.
    """

    data: np.ndarray  # (x, y, volumes)
    bvals: np.ndarray
    square: np.ndarray  # (x, y), bool
    body: np.ndarray  # (x, y), bool: the pixels that are ranked; air would be too easy to tell

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.data.tobytes() + self.bvals.tobytes()).hexdigest()


def make_scene(dwi: Path | None, bval: str | None = None) -> SquareScene:
    """The middle slice of a scan, or of the phantom, with a noisy square amid the body."""
    if dwi is None:
        return _add_square(make_phantom(shape=(*SHAPE[:2], 1)).data[:, :, 0], PUBLISHED_BVALS)
    scan = read_scan(dwi, bval=bval)
    with naming(dwi):
        if scan.grid is None:
            raise InputError("The noisy square needs an image, not a table of curves.")
        bvals = scan.acquisition.bvals
        used = Estimator(bvals, method=PAPER).used
        return _add_square(scan.data[:, :, scan.data.shape[2] // 2][..., used], bvals[used])


def _add_square(image: np.ndarray, bvals: np.ndarray) -> SquareScene:
    valid = np.isfinite(image).all(axis=-1) & image.any(axis=-1)
    data = np.where(valid[..., None], image, 0).astype(np.float32)
    body = Estimator(bvals, method="lsq", progress=False).fit(data).has_signal
    side = min(round(body.sum() ** 0.5 / 5), *body.shape)
    if side < 3:
        raise InputError("The middle slice has too few pixels with signal to hold a noisy square.")
    # Of the places where the square covers most signal, the one nearest the body's centre.
    covered = sliding_window_view(body, (side, side)).sum(axis=(2, 3))
    corners = np.argwhere(covered == covered.max())
    offsets = corners + side / 2 - np.argwhere(body).mean(axis=0)
    x, y = corners[np.hypot(*offsets.T).argmin()]
    square = np.zeros_like(body)
    square[x : x + side, y : y + side] = True
    std = np.percentile(data, 99, axis=(0, 1)) / 5  # of each volume's own image
    data[square] += np.random.default_rng(0).normal(size=(square.sum(), bvals.size)) * std
    return SquareScene(data, bvals, square, body | square)


def network_step(plan: Plan, scene: SquareScene, reading: str, seed: int) -> dict[str, list[Row]]:
    """Train the published network for the scan's protocol, and score its maps."""
    data, bvals = scene.data, scene.bvals
    if not READINGS[reading].repeats:
        shells = shells_of(bvals)
        groups = [shells.nominal == b for b in shells.values]
        data = np.stack([data[..., group].mean(axis=-1) for group in groups], axis=-1)
        bvals = np.array([bvals[group].mean() for group in groups])
    placement = READINGS[reading].placement
    with trained(bvals, seed, placement=placement, epochs=plan.epochs) as estimator:
        fit = estimator.fit(data, scene.body)
    labels = {"reading": reading, "method": PAPER, "seed": seed}
    return _score(fit, scene, labels, show=(reading, seed) == (MAIN, plan.seeds[0]))


def yardstick_step(scene: SquareScene, method: str) -> dict[str, list[Row]]:
    """Score the maps of the default method, or of the exact posterior, with default settings."""
    estimator = Estimator(
        scene.bvals, method="bayes" if method == EXACT else method, progress=False
    )
    labels = {"reading": MAIN, "method": method, "seed": None}
    return _score(estimator.fit(scene.data, scene.body), scene, labels, show=True)


def _score(fit: Fit, scene: SquareScene, labels: Row, show: bool) -> dict[str, list[Row]]:
    maps: dict[tuple[str, Any], np.ndarray] = {}
    for name in PARAMETERS:
        mean, std = abs(fit.estimate[name]) + 1e-12, fit.std[name]
        maps |= {("mean/std", name): mean / std, ("std/mean", name): std / mean, ("std", name): std}
    maps |= {("std/mean", "all"): fit.relative_std, ("sigma", None): fit.sigma}
    inside, rows, images = scene.square[scene.body], [], []
    for (name, parameter), image in maps.items():
        values = image[scene.body]
        limit = float(np.percentile(values, PERCENTILE))
        row = labels | {
            "map": name,
            "parameter": parameter,
            "auc": area_under_roc(values, inside),
            "highlighted_in_square": float(inside[values >= limit].mean()),
            "square_share": float(inside.mean()),
        }
        rows.append(row)
        if show and (name, parameter) in SHOWN:
            images.append(row | {"limit": limit, "image": image.tolist()})
    return {"square": rows, "images": images}


def area_under_roc(values: np.ndarray, inside: np.ndarray) -> float:
    """The chance that a pixel inside has a higher value than one outside."""
    wins = mannwhitneyu(values[inside].astype(float), values[~inside].astype(float)).statistic
    return float(wins / (inside.sum() * (~inside).sum()))
