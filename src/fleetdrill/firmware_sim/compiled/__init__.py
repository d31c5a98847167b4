"""The user's own firmware, compiled to WebAssembly and run on the board."""
