"""Scenarios, the drill clock, faults, the audit, verdicts and the command line."""
