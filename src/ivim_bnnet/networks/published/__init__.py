"""IVIM-NET and IVIM-BNNET as published."""

from ivim_bnnet.networks.published.network import normalise

__all__ = ["normalise"]
