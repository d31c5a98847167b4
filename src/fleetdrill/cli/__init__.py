"""The commands, and all that they print at a terminal."""
