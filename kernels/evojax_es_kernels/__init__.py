"""The hot array code of evojax-es. It knows arrays and platforms, and nothing of evolution."""
