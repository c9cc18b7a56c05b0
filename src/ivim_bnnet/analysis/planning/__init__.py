"""The precision that a protocol allows, and better protocols."""
