"""`Portfolio`, and the searches that take turns in it. All have batches of one size, so they make one program."""
