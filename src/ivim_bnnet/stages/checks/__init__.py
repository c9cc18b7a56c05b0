"""Compare a scan with its b-values."""
