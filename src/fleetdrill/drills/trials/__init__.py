"""Small drills with the worst luck, so that one scenario can vouch for the whole contract."""
