"""Random bodies with known truth, unlike the phantom's abdomen, and scans of them.

A body is drawn at twice the scan's resolution, so voxels hold partial volumes and resampling is
never exact.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal
from scipy.spatial.transform import Rotation

import ivim_bnnet as ivim
from ivim_bnnet.physics.breathing import Breathing, draw_breaths

REPEATS = tuple(np.repeat([0.0, 15, 40, 90, 180, 350, 600, 900], 3))
SINGLE = (0.0, 10, 25, 50, 80, 120, 200, 350, 550, 750, 1000)
SHAPE = (48, 44, 8)
AIR, WALL, ORGAN, FIBRES, LESION, FLUID = range(6)
PLAIN = {"robust": False, "motion": False, "spatial": False}


class Body(NamedTuple):
    scan: ivim.Scan
    truth: dict  # at the position of volume 0, or at the mean one for breathing
    labels: np.ndarray  # where a voxel holds one tissue alone, and AIR elsewhere
    sigma: np.ndarray  # of one channel
    clean: np.ndarray  # the data without noise and motion

    def fit(self, **settings):
        return ivim.Estimator(self.scan.acquisition, **{"spatial": False} | settings).fit(self.scan)

    def error(self, fit, name, label):
        return np.sqrt(
            np.nanmean((fit.estimate[name] - self.truth[name])[self.labels == label] ** 2)
        )

    def covered(self, fit, name, label):
        truth = self.truth[name]
        return ((fit.low[name] <= truth) & (truth <= fit.high[name]))[self.labels == label].mean()


def _field(rng, shape, width):
    values = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), width)
    return (values - values.mean()) / values.std()


def _shrink(fine):
    x, y, z = fine.shape
    return fine.reshape(x // 2, 2, y // 2, 2, z // 2, 2).mean(axis=(1, 3, 5))


def _anatomy(rng, shape, kind):
    """`head` has a thin sheet of fluid around it, and `tubes` are the same in every slice."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    along = 1e3 if kind == "tubes" else 3
    if kind == "tubes":
        fields = [np.broadcast_to(_field(rng, (*shape[:2], 1), (6, 6, 0)), shape) for _ in range(3)]
    else:
        fields = [_field(rng, shape, (width, width, along)) for width in (7, 5, 4)]
    radius = np.sqrt((x / 0.82) ** 2 + (y / 0.8) ** 2 + (kind == "head") * ((z + 0.3) / 2.2) ** 2)
    labels = np.where(radius < 1, np.where((radius < 0.85) & (fields[0] > -0.6), ORGAN, WALL), AIR)
    labels[(radius < 0.8) & (fields[1] > 0.7)] = FIBRES
    labels[(radius < 0.75) & (fields[2] > 1.4)] = LESION
    labels[np.hypot(x - 0.3, y + 0.25) < 0.22] = FLUID
    if kind == "head":
        labels[(radius > 0.94) & (radius < 1)] = FLUID
    return labels


@functools.lru_cache(8)
def make_body(
    seed=0, kind="head", bvals=REPEATS, snr=30, *, voxel=(2.0, 2.0, 4.0), shape=SHAPE,
    perfused=True, anisotropy=0.0, bvecs=True, coils=1, averages=1, air=1.0, zero_filled=False,
    motion=None, size=1.0,
):  # fmt: skip
    """`air` multiplies the background. `motion` is rigid, jump, eddy, slices or breathing, and
    about `size` voxels large. `anisotropy` is the share by which the fibres' rate varies."""
    rng, moves, noise = np.random.default_rng(seed).spawn(3)
    b, fine, step = np.array(bvals), tuple(2 * n for n in shape), np.array(voxel) / 2
    labels = _anatomy(rng, fine, kind)
    table = np.column_stack([
        [0, 0.5, 1, 0.8, 1.3, 2.2] * rng.uniform(0.85, 1.15, 6),
        [1e-3, 1.4e-3, 1.1e-3, 0.9e-3, 0.7e-3, 3e-3] * np.append(rng.uniform(0.8, 1.2, 5), 1),
        [0, 0.07, 0.2, 0.05, 0.12, 0] * rng.uniform(0.7, 1.3, 6) * perfused,
        rng.uniform(0.015, 0.06, 6),
    ])  # fmt: skip
    s0, d, f, dstar = np.moveaxis(table[labels].astype(np.float32), -1, 0)
    directions = np.linalg.qr(rng.normal(size=(3, 3)))[0][np.arange(len(b)) % 3]
    axis = np.stack([_field(rng, fine, 10) for _ in range(3)], -1) if anisotropy else np.ones(3)
    axis /= np.linalg.norm(axis, axis=-1, keepdims=True)
    move = _mover(moves, motion, size, labels > AIR, step, b)
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    sigma = (100 / snr * (1 - 0.3 * (x**2 + y**2))).astype(np.float32)
    clean, data = [], []
    for i, each in enumerate(b):
        rate = d * (1 + anisotropy * (labels == FIBRES) * (1.5 * (axis @ directions[i]) ** 2 - 0.5))
        image = 100 * s0 * ((1 - f) * np.exp(-each * rate) + f * np.exp(-each * dstar))
        channels = sigma * noise.standard_normal((2 * coils, averages, *shape), np.float32)
        channels[0] += _shrink(move(image, i))
        for along in (2, 3) if zero_filled else ():
            channels = signal.resample(channels, 2 * channels.shape[along], axis=along)
        clean.append(_shrink(image)), data.append(np.linalg.norm(channels, axis=0).mean(axis=0))
    truth = {"D": _shrink(d), "f": _shrink(f), "Dstar": _shrink(dstar)}
    pure = np.where(_shrink(labels**2) == _shrink(labels) ** 2, _shrink(labels), AIR).astype(int)
    near = ndimage.binary_dilation(_shrink(labels) > 0)
    if zero_filled:  # the acquired points stay as they were
        truth = {name: np.kron(each, np.ones((2, 2, 1))) for name, each in truth.items()}
        pure, near = np.kron(pure, [[[1], [0]], [[0], [0]]]), np.kron(near, np.ones((2, 2, 1))) > 0
        voxel = np.divide(voxel, (2, 2, 1))
    data = np.stack(data, -1).astype(np.float32) * np.float32(np.where(near, 1, air)[..., None])
    acquisition = ivim.Acquisition(b, bvecs=directions if anisotropy and bvecs else None)
    scan = ivim.Scan(data, acquisition, ivim.Grid(np.diag([*voxel, 1.0])))
    return Body(scan, truth, pure, sigma, np.stack(clean, -1))


def _mover(rng, motion, size, body, step, b):
    middle, shift = (np.array(body.shape) - 1) / 2, 2 * size * step[0]
    if motion == "breathing":
        return draw_breaths(
            body, step, len(b), Breathing(2 * size * step[2], shift_mm=0), rng, 2
        ).move
    eddies = 0.04 * size * rng.normal(size=(3, 2))

    def move(image, i):
        if motion is None or not i:
            return image
        if motion == "slices":
            offsets = rng.normal(0, 2 * size, (body.shape[2] // 2, 2)).repeat(2, axis=0)
            planes = zip(np.moveaxis(image, 2, 0), offsets, strict=True)
            return np.stack([ndimage.shift(x, by, mode="nearest") for x, by in planes], axis=2)
        matrix, offset = np.eye(3), np.zeros(3)
        if motion == "rigid":
            matrix = Rotation.from_rotvec(rng.normal(0, 0.02 * size, 3)).as_matrix()
            offset = rng.normal(0, 0.6 * shift, 3)
        elif motion == "jump":
            offset[0] = 1.7 * shift * (i > 0.55 * len(b))
        else:
            matrix[0, :2] += (eddies - eddies.mean(axis=0))[i % 3] * np.sqrt(b[i] / 1000)
        matrix = matrix * step / step[:, None]
        offset = middle - matrix @ middle + offset / step
        return ndimage.affine_transform(image, matrix, offset, mode="nearest") * np.linalg.det(
            matrix
        )

    return move
