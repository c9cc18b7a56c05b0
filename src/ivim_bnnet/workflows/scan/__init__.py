"""One scan, from its files to a folder of results."""
