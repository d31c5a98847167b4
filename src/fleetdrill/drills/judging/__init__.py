"""From what was true and what was stored to a verdict on each clause."""
