"""Many scans: fit each, then sum them up."""
