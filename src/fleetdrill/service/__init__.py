"""The backend and the fleet on the true clock, and the operator's tools around them."""
