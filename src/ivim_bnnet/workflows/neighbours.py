"""Retrain the shipped network of `spatial`: python -m ivim_bnnet.workflows.neighbours

All cores but one simulate random scenes and fit them voxel by voxel, while JAX trains on the fits.
"""

import argparse
import itertools
import multiprocessing
import os
import threading
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ivim_bnnet.errors import InputError, InputWarning
from ivim_bnnet.estimator import Estimator
from ivim_bnnet.fit import Fit
from ivim_bnnet.networks.spatial import network
from ivim_bnnet.networks.spatial.graph import steps_of
from ivim_bnnet.networks.spatial.scenes.fields import Rng, log_uniform
from ivim_bnnet.networks.spatial.scenes.scans import Scene, draw_acquisition, draw_scene
from ivim_bnnet.networks.spatial.training import Example, join, train
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.ranges import Range
from ivim_bnnet.runtime import cores
from ivim_bnnet.stages.spatial.features import Reader

ROWS = 8192  # of an example: about one scene
# Each kind of fit is compiled anew, so a worker stays with one for this many seconds.
_TURN = 50
# Workers take these in turn. None is a random prior.
_KINDS = [
    *[("biexp", "broad")] * 5,
    ("biexp", "paper"),
    ("biexp", None),
    ("kurtosis", "broad"),
    *[("biexp", "broad")] * 5,
    ("biexp", None),
    ("ballistic", "broad"),
    ("triexp", "broad"),
    *[("biexp", "broad")] * 4,
    ("biexp", None),
    ("adc", "broad"),
    ("t2", "broad"),
]


def example_of(scene: Scene, fit: Fit) -> Example:
    """What the network would be given for the voxel `fit` of a scene, and the truth."""
    reader = Reader(fit)
    planes = [None, *map(reader.read, range(reader.count)), None]
    windows = zip(planes, planes[1:], planes[2:], strict=False)
    inputs = [reader.describe(here, (a, b)) for a, here, b in windows if here and here.steps.size]
    inside = np.stack([plane.rows >= 0 for plane in planes if plane])
    tissue = np.moveaxis(scene.tissue.values, reader.axis + 1, 1)[:, inside]
    truth = fit.model.complete(dict(zip([*fit.prior, "S0"], tissue, strict=True)))
    importance = np.moveaxis(scene.tissue.importance, reader.axis, 0)[inside]
    joined = network.VoxelInputs(*map(np.concatenate, zip(*inputs, strict=True)))
    return Example(
        joined._replace(features=joined.features.astype(np.float16, order="C")),
        steps_of(inside).astype(np.int32),
        reader.slots.space(np.array([truth[name] for name in fit.model.names])).T,
        np.float16(importance[:, None] * reader.slots.filled),
    )


def _part(example: Example, start: int, stop: int) -> Example:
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
        "D": Range(rng.choice([0, 1e-4, 4e-4]), rng.uniform(2e-3, 4e-3)),
        "f": Range(0, rng.uniform(0.3, 1), taper=int(rng.integers(2))),
        "Dstar": Range(
            log_uniform(rng, 4e-3, 0.015), log_uniform(rng, 0.08, 0.5), rng.random() < 0.5
        ),
    }


def fitted_scenes(rng: Rng, model: str, prior: str | None) -> Iterator[Example]:
    """Of one kind of fit, on ever new protocols."""
    shells = int(rng.choice([6, 8, 8, 8, 10, 10, 12, 12, 16]))
    shells = max(shells, 2 * len(get_model(model).parameters))
    settings: dict[str, Any] = {
        "model": model,
        "prior": prior or _random_prior(rng),
        "noise": "rician" if rng.random() < 0.88 else "gaussian",
        **dict.fromkeys(("robust", "motion"), bool(rng.random() < 0.85)),
    }
    while True:
        acquisition = draw_acquisition(rng, get_model(model), shells - int(rng.integers(2)))
        try:
            estimator = Estimator(acquisition, spatial=False, **settings)
            known = estimator.model, estimator.prior, settings["noise"], settings["robust"]
            scene = draw_scene(rng, acquisition, *known)
            fit = estimator.fit(scene.scan, scene.mask)
        except InputError:  # such as a protocol that the model cannot use
            continue
        if np.count_nonzero(fit.has_signal) > 100:
            yield example_of(scene, fit)


def _work(number: int, workers: int, seed: int, queue: Any) -> None:
    if hasattr(os, "sched_setaffinity"):  # one core each, or every worker would use them all
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1 - number :][:1])
    import jax

    jax.config.update("jax_platforms", "cpu")
    warnings.simplefilter("ignore", InputWarning)
    waiting: list[Example] = []
    for turn in itertools.count(number, workers):
        end = time.monotonic() + _TURN
        rng = np.random.default_rng([seed, turn])
        for example in fitted_scenes(rng, *_KINDS[turn % len(_KINDS)]):
            waiting.append(example)
            while (rows := sum(len(each.truth) for each in waiting)) > ROWS:
                whole = join(np, waiting)
                queue.put(_part(whole, 0, ROWS))
                waiting = [_part(whole, ROWS, rows)]
            if time.monotonic() > end:
                break


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path(str(network.FILE)))
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true", help="go on from the shipped weights")
    options = parser.parse_args(arguments)
    context, count = multiprocessing.get_context("spawn"), max(1, cores() - 1)
    queue = context.SimpleQueue()
    work = partial(_work, workers=count, seed=options.seed, queue=queue)
    workers = [context.Process(target=work, args=(i,), daemon=True) for i in range(count)]
    for worker in workers:
        worker.start()

    received: list[Example] = []

    def receive() -> None:
        while True:
            received.append(queue.get())

    def arrived() -> list[Example]:
        if not (received or any(worker.is_alive() for worker in workers)):
            raise RuntimeError("The processes that fit the scenes have stopped.")
        return [received.pop() for _ in range(len(received))]

    threading.Thread(target=receive, daemon=True).start()
    start = network.shipped()[0] if options.resume else None
    weights = train(arrived, 60 * options.minutes, options.seed, partial(print, flush=True), start)
    stored = {name: np.ascontiguousarray(matrix, np.float16) for name, matrix in weights.items()}
    options.output.write_bytes(safetensors.numpy.save(stored))


if __name__ == "__main__":
    main()
