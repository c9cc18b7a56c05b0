"""Motion correction: a quick look for motion, then registration and resampling.

In this package images are (z, y, x) with the slices first, and vectors are (x, y, z).
"""

from ivim_bnnet.stages.motion.stage import correct_motion

__all__ = ["correct_motion"]
