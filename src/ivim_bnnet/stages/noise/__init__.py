"""The noise of a scan, measured from the scan."""
