"""Scenarios, the simulated world and its clock, and the drills that are played in it."""
