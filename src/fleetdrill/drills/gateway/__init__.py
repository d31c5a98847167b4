"""Drills of real gateway programs, each copy behind a relay of its own."""
