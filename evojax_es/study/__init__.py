"""Studies: sweeps, their statistics and their plots."""
