"""What a drill is asked to do: its tables, its faults, and the files that hold them."""
