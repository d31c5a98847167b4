"""A perfect store for any format, in place of a backend."""
