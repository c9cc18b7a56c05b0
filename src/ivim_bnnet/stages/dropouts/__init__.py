"""Signal dropouts, bright outliers and shared errors, from the means of small patches."""

from ivim_bnnet.stages.dropouts.stage import find_dropouts

__all__ = ["find_dropouts"]
