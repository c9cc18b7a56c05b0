"""One value, with its interval, for each organ or lesion."""
