"""Maps of each model's probability."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.special import softmax

from ivim_bnnet.analysis.regions.posterior import region_prior
from ivim_bnnet.methods.chunks import CHUNK, VoxelTable, fit_in_chunks
from ivim_bnnet.methods.contract import Problem
from ivim_bnnet.methods.settings import Settings
from ivim_bnnet.numerics.nodes import make_nodes
from ivim_bnnet.physics.models import get_model
from ivim_bnnet.physics.priors import resolve_prior
from ivim_bnnet.result import FitData, Maps
from ivim_bnnet.runtime import one_blas_thread


def model_probabilities(fit: FitData, models: Sequence[str]) -> Maps:
    """A map for each model, at equal odds and from each voxel's own samples. NaN without signal."""
    scan, table = fit.samples, VoxelTable.of(fit.samples)
    own, settings = region_prior(fit), Settings(seed=fit.settings.seed)
    nodes, inside = make_nodes(scan.acquisition, fit.model, own), fit.has_signal.ravel(table.order)
    evidence = []
    for model in map(get_model, models):
        prior = own if model.name == fit.model.name else resolve_prior("broad", model)
        chosen = replace(settings, model=model.name)
        with one_blas_thread():
            problem = Problem(scan.acquisition, model, prior, fit.noise, chosen, False, nodes)
            solver = chosen.definition.prepare(problem)
        sizes = len(model.names), 1
        found, _ = fit_in_chunks(solver, table, inside, sizes, CHUNK, lambda _: None, "evidence")
        evidence.append(found.evidence.reshape(scan.shape, order=table.order))
    return dict(zip(models, softmax(np.array(evidence), axis=0), strict=True))
