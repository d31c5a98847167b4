"""The firmware that fleetdrill brings, with the design variants that a scenario can choose."""
