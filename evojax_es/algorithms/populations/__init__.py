"""The standard baselines that keep a population of numbers."""
