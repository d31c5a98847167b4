"""A simulated device: its hardware, and the kinds of firmware that run on it."""
