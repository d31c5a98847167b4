"""One verdict on the user's backend: a drill, exports of its store, and their audit."""
