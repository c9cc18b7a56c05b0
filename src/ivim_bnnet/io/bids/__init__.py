"""BIDS data sets and their derivatives."""
