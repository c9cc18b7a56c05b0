"""What is done to a whole scan before and after its voxels are fitted."""
