"""Genetic algorithms on packed bits."""
