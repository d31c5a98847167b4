"""Results as files to hand on: HTML pages that need no network and no script, and JUnit XML."""
