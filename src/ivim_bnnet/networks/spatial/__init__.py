"""The network that informs each voxel by its neighbours: its layers, random scenes and training."""
