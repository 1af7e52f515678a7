"""Algorithms that move one normal distribution."""
