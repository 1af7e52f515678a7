"""`Auto`, and a file for each kind of task that says what it gets."""
