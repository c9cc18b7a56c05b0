"""Inform each voxel's posterior by its neighbours."""

from ivim_bnnet.stages.spatial.update import use_neighbours

__all__ = ["use_neighbours"]
