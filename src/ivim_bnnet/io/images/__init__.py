"""Scans in image files: their formats, the files beside them, and pieces that make one scan."""
