"""The device: sensors, clocks, NOR flash, the block log and the uplink."""
