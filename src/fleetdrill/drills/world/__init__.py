"""The world around firmware and backend: the clock, power, networks, and what was true."""
