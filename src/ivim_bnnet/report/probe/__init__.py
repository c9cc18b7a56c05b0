"""The values and samples of every voxel, packed into the page."""
