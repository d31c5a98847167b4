"""Many drills for one question: the best settings, the limits of a design, or a sweep."""
