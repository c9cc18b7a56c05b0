"""Train the shipped network of `spatial`.

All cores but one simulate random scenes and fit them voxel by voxel, while JAX trains on the fits.
"""

import contextlib
import multiprocessing
import os
import warnings
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy

from ivim_bnnet.arrays import TINY
from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.networks.spatial import network
from ivim_bnnet.networks.spatial.graph import steps_of
from ivim_bnnet.networks.spatial.scenes.fields import Rng, log_uniform
from ivim_bnnet.networks.spatial.scenes.scans import Scene, draw_acquisition, draw_scene
from ivim_bnnet.networks.spatial.training import Example, join, train
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.runtime import cores, write_whole
from ivim_bnnet.stages.spatial.features import Reader

ROWS = 4096  # of an example: about half a scene
PARTS, STEPS, BATCH = 45, 26_000, 2  # of the shipped weights
_SCENES = 40  # in a part


class _Kind(NamedTuple):
    """A kind of fit. Each has kernels of its own, so the scenes of a part are all of one."""

    shells: int
    model: str = "biexp"
    prior: str | None = "broad"  # None is a random one
    noise: str = "rician"
    robust: bool = True
    share: float = 1.0  # of `_SCENES`: less for what is slow to fit


_USUAL = [_Kind(shells) for shells in (8, 12, 8, 10, 6, 16, 8, 10, 12, 18)]
# Three rounds of fifteen, so that on sixteen cores most workers stay with one kind.
_KINDS = [
    *_USUAL,
    _Kind(8, robust=False),
    _Kind(10, noise="gaussian"),
    _Kind(8, prior=None, share=0.4),
    _Kind(10, "kurtosis", share=0.5),
    _Kind(8, "adc", share=0.6),
    *_USUAL,
    _Kind(8, robust=False),
    _Kind(10, noise="gaussian"),
    _Kind(12, prior="paper", share=0.7),
    _Kind(12, "triexp", share=0.3),
    _Kind(8, "ballistic", share=0.4),
    *_USUAL,
    _Kind(12, robust=False, share=0.7),
    _Kind(10, noise="gaussian", robust=False),
    _Kind(10, prior=None, share=0.4),
    _Kind(10, "kurtosis", share=0.5),
    _Kind(10, "t2", share=0.25),
]


def example_of(scene: Scene, estimator: Estimator) -> Example | None:
    """What the network would be given for a scene, and the truth. None if it has little signal."""
    reader, model = Reader(estimator.voxel_fit(scene.scan, scene.mask)), estimator.model
    planes = [None, *map(reader.read, range(reader.count)), None]
    inside = np.stack([plane.rows >= 0 for plane in planes if plane])
    if np.count_nonzero(inside) < 100:
        return None
    windows = zip(planes, planes[1:], planes[2:], strict=False)
    inputs = [reader.describe(here, (a, b)) for a, here, b in windows if here and here.steps.size]
    joined = network.VoxelInputs(*map(np.concatenate, zip(*inputs, strict=True)))
    names, values = [*estimator.prior, "S0"], scene.tissue.values.copy()
    if scene.mixed.any():
        quiet = estimator.fit(scene.quiet)
        values[:, scene.mixed] = [quiet.estimate[name] for name in names]
    values = np.moveaxis(values, reader.axis + 1, 1)[:, inside]
    values[-1] = np.maximum(values[-1], TINY)
    truth = model.complete(dict(zip(names, values, strict=True)))
    importance = np.moveaxis(scene.tissue.importance, reader.axis, 0)[inside]
    return Example(
        joined._replace(features=joined.features.astype(np.float16, order="C")),
        steps_of(inside).astype(np.int32),
        reader.slots.space(np.array([truth[name] for name in model.names])).T,
        np.float16(importance[:, None] * reader.slots.filled),
    )


def _rows(example: Example, start: int, stop: int) -> Example:
    """Some rows, with the steps that leave them cut as at a mask's edge."""
    steps = example.steps[:, start:stop] - start
    own = np.arange(steps.shape[1], dtype=steps.dtype)
    return Example(
        network.VoxelInputs(*(x[start:stop] for x in example.inputs)),
        np.where((steps >= 0) & (steps < own.size), steps, own),
        example.truth[start:stop],
        example.importance[start:stop],
    )


def _random_prior(rng: Rng) -> dict[str, Range]:
    return {
        "D": Range(float(rng.choice([0, 1e-4, 4e-4])), rng.uniform(2e-3, 4e-3)),
        "f": Range(0, rng.uniform(0.3, 1), taper=int(rng.integers(2))),
        "Dstar": Range(
            log_uniform(rng, 4e-3, 0.015), log_uniform(rng, 0.08, 0.5), rng.random() < 0.5
        ),
    }


def draw_part(seed: int, number: int) -> list[Example]:
    """Examples of ROWS voxels each, from scenes on ever new protocols."""
    rng, kind = np.random.default_rng([seed, number]), _KINDS[number % len(_KINDS)]
    model, prior = get_model(kind.model), kind.prior or _random_prior(rng)
    stages = dict.fromkeys(("robust", "motion"), kind.robust)
    found: list[Example] = []
    while len(found) < kind.share * _SCENES:
        acquisition = draw_acquisition(rng, model, kind.shells - int(rng.integers(2)))
        # A protocol may be one that the model cannot use.
        with (
            contextlib.suppress(InputError),
            warnings.catch_warnings(action="ignore", category=InputWarning),
        ):
            estimator = Estimator(
                acquisition, model=kind.model, prior=prior, noise=kind.noise, **stages
            )
            scene = draw_scene(rng, acquisition, model, estimator.prior, kind.noise, kind.robust)
            found += filter(None, [example_of(scene, estimator)])
    whole = join(np, found)
    return [_rows(whole, stop - ROWS, stop) for stop in range(ROWS, len(whole.truth) + 1, ROWS)]


def _settle(number: int) -> None:
    if hasattr(os, "sched_setaffinity"):  # one core each, or every worker would use them all
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1 - number :][:1])
    jax.config.update("jax_platforms", "cpu")


def train_neighbours(
    output: Path, seed: int = 0, parts: int = PARTS, steps: int = STEPS, batch: int = BATCH
) -> None:
    """Write new weights to `output`."""
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = [
            ProcessPoolExecutor(1, context, _settle, (number,))
            for number in range(max(1, cores() - 1))
        ]
        for worker in workers:
            stack.callback(worker.shutdown, cancel_futures=True)
        jobs = deque(workers[i % len(workers)].submit(draw_part, seed, i) for i in range(parts))
        arriving = (jobs.popleft().result() for _ in range(parts))
        weights = train(arriving, parts, steps, batch, seed, partial(print, flush=True))
    stored = {name: np.ascontiguousarray(matrix, np.float16) for name, matrix in weights.items()}
    write_whole(output, safetensors.numpy.save(stored))
