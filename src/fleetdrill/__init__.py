"""Outage drills for store-and-forward telemetry fleets."""
