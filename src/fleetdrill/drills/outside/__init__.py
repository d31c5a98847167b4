"""Drilling a backend that is not ours, in its own topics and payloads."""
