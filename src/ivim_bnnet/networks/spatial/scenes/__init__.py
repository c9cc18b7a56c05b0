"""Random scans with known truth, to train on. They are unlike any anatomy on purpose."""
