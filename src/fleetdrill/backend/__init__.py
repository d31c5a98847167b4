"""Ingest, timestamps, alarms, tempo, acknowledgements and the stores."""
