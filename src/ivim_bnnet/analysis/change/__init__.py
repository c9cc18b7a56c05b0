"""The change between two visits of one subject. See docs/change.md."""
