"""The network of the default method."""
