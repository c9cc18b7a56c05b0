"""DICOM in and out. Needs the `dicom` extra."""
