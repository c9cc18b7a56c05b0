"""The phantom's abdomen: a few ellipsoids with values typical of their organs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ivim_bnnet.physics.model import Model

LESION = 5
REGIONS = {1: "pancreas", 2: "liver", 3: "kidneys", 4: "spleen", LESION: "lesion"}
FIELD_OF_VIEW = np.array([360.0, 360.0, 126.0])  # mm
_TEXTURE = 0.08  # no organ is uniform: each parameter has a smooth pattern of its own, this deep

Tissue = Mapping[str, float]


class _Part(NamedTuple):
    label: int
    tissue: Tissue
    centre: tuple[float, float, float]  # right, anterior, superior; the image spans -1 to 1
    radii: tuple[float, float, float]
    tilt: float = 0.0  # degrees, in the slice


def _tissue(d: float, f: float, dstar: float, s0: float, t2: float, **more: float) -> Tissue:
    isotropic = {f"A{i}": 0.0 for i in range(1, 6)}
    return {"D": d, "f": f, "Dstar": dstar, "S0": s0, "T2": t2, "T2blood": 100.0} | isotropic | more


LIVER = _tissue(1.05e-3, 0.25, 0.08, 1000.0, 35.0, vd=3.0)
_KIDNEY = _tissue(2.0e-3, 0.2, 0.03, 1800.0, 80.0, A2=0.3, A3=0.3)  # FA 0.3, oblique
_PANCREAS = _tissue(1.5e-3, 0.3, 0.05, 1100.0, 45.0, vd=2.0)
_MUSCLE = _tissue(1.4e-3, 0.06, 0.03, 450.0, 32.0, A1=0.4)  # FA 0.3, along the body
_VESSEL = _tissue(1.6e-3, 0.45, 0.15, 1900.0, 70.0, vd=5.0)
_BOWEL = _tissue(2.4e-3, 0.1, 0.02, 1400.0, 120.0)
# Later parts cover earlier ones. The middle slice cuts them all.
_PARTS = (
    _Part(0, _MUSCLE, (0, 0, 0), (0.92, 0.68, 9)),
    _Part(0, _tissue(0.5e-3, 0.1, 0.025, 250.0, 45.0), (0, -0.34, 0), (0.12, 0.12, 9)),  # vertebra
    _Part(2, LIVER, (0.54, 0.1, 0.3), (0.29, 0.42, 1.3), 10),
    _Part(2, LIVER, (0.24, 0.41, 0.4), (0.38, 0.16, 1.0), -12),
    _Part(4, _tissue(0.8e-3, 0.08, 0.04, 1600.0, 60.0), (-0.65, -0.12, 0.3), (0.14, 0.29, 0.9), 20),
    _Part(3, _KIDNEY, (0.32, -0.37, -0.35), (0.13, 0.17, 0.9), -25),
    _Part(3, _KIDNEY, (-0.33, -0.37, -0.3), (0.13, 0.17, 0.9), 25),
    _Part(1, _PANCREAS, (-0.2, 0.07, 0.05), (0.3, 0.08, 0.45), 20),
    _Part(1, _PANCREAS, (0.07, 0.1, -0.1), (0.13, 0.13, 0.55)),
    _Part(5, _tissue(1.2e-3, 0.08, 0.025, 1300.0, 65.0), (0.07, 0.1, -0.05), (0.075, 0.075, 0.25)),
)


def _small_parts() -> Iterator[_Part]:
    """Vessels in the liver and the spleen, and loops of bowel: what shows a breath."""
    rng = np.random.default_rng(0)
    for centre, radii, tissue, count, across in (
        (*_PARTS[2][2:4], _VESSEL, 45, 3.5),
        (*_PARTS[3][2:4], _VESSEL, 15, 3.0),
        (*_PARTS[4][2:4], _VESSEL, 8, 3.0),
        ((-0.35, 0.38, -0.1), (0.3, 0.14, 1.2), _BOWEL, 20, 7.0),
    ):
        for _ in range(count):
            way = rng.normal(size=3)
            x, y, z = centre + 0.8 * rng.random() ** (1 / 3) * way / np.linalg.norm(way) * radii
            long, wide, high = (
                across * rng.uniform((1.5, 1, 1.3), (3.5, 1.4, 2.5)) * 2 / FIELD_OF_VIEW
            )
            yield _Part(0, tissue, (x, y, z), (long, wide, high), rng.uniform(0, 180))


def values_of(tissue: Tissue, model: Model) -> dict[str, float]:
    """The model's parameters and S0. One that the tissue lacks, or cannot have, is typical."""
    values = {}
    for p in model.parameters:
        value = tissue.get(p.name, p.typical)
        values[p.name] = value if p.broad.low <= value <= p.broad.high else p.typical
    return values | {"S0": tissue["S0"]}


def abdomen(
    axes: Sequence[np.ndarray], model: Model, vessels: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The labels, and a map for each of the model's names, at points from -1 to 1."""
    x, y, z = axes
    parts = (*_PARTS, *(_small_parts() if vessels else ()))
    owner = np.full(np.broadcast_shapes(x.shape, y.shape, z.shape), len(parts))
    for i, part in enumerate(parts):
        turned = (x - part.centre[0] + 1j * (y - part.centre[1])) / 1j ** (part.tilt / 90)
        offsets = (turned.real, turned.imag, z - part.centre[2])
        owner[sum((d / r) ** 2 for d, r in zip(offsets, part.radii, strict=True)) <= 1] = i
    values = [values_of(part.tissue, model) for part in parts]
    maps = {}
    for i, name in enumerate(values[0]):
        texture = np.sin((7 + i) * x + 2 * z + i) * np.cos((11 - i) * y - z + 2 * i)
        flat = np.array([*(each[name] for each in values), 0], np.float32)[owner]
        maps[name] = (flat * (1 + _TEXTURE * texture)).astype(np.float32)
    whole = model.complete(maps)
    truth = {n: np.where(owner < len(parts), whole[n], 0).astype(np.float32) for n in model.names}
    return np.array([*(part.label for part in parts), 0], np.uint8)[owner], truth
