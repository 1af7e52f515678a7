"""Results and checkpoints on disk, in one versioned format."""
