"""Times jobs against the `curve_fit` baseline, under the same conditions."""

import time
from functools import partial

import numpy as np

from ivim_bnnet.analysis.baseline import curve_fit_baseline

SAMPLE = 200  # voxels that `curve_fit` is timed on


def best_times(*jobs, rounds=5):
    """The shortest time of each job, after a round that compiles.

    The jobs take turns, so a slow spell of the machine favours none of them.
    """
    times = np.empty((rounds + 1, len(jobs)))
    for turn, job in np.ndindex(times.shape):
        start = time.perf_counter()
        jobs[job]()
        times[turn, job] = time.perf_counter() - start
    return times[1:].min(axis=0)


def against_baseline(bvals, signals, *fits, model="biexp"):
    """Seconds a voxel: `curve_fit` on an even sample of `signals`, then each (estimator, table)."""
    sample = signals[:: max(1, len(signals) // SAMPLE)][:SAMPLE]
    times = best_times(
        lambda: curve_fit_baseline(bvals, sample, model),
        *(partial(estimator.fit, table) for estimator, table in fits),
    )
    return times / [len(sample), *(len(table) for _, table in fits)]
