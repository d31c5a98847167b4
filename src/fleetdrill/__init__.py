"""Outage drills for store-and-forward telemetry fleets."""

import logging

__version__ = "0.2.0"

# A drill breaks things on purpose; only the services turn the log on.
logging.getLogger(__name__).addHandler(logging.NullHandler())
