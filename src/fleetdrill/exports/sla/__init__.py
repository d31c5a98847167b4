"""The contract, checked on the export of a real fleet."""
