"""Random fleets and faults, checked for safety and progress."""
