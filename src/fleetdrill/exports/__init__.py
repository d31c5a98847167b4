"""Verdicts and records from files that other systems exported."""
