"""Algorithms that find their own population size, around another algorithm."""
