"""Pytrees on disk, in one versioned format."""
