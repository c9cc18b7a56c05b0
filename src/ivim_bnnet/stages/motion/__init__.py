"""Motion correction: a quick look for motion, then registration and resampling.

In this package images are (z, y, x) with the slices first, and vectors are (x, y, z). Lengths
are in units of the voxel's smallest side, so that a mouse is treated as a human is.
"""

from ivim_bnnet.stages.motion.stage import correct_motion, motion_evidence

__all__ = ["correct_motion", "motion_evidence"]
