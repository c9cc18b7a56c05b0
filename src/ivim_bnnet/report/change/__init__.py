"""The page and the figure of a comparison between two visits."""
