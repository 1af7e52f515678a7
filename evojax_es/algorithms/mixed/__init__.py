"""Algorithms for one objective over reals, integers, categoricals and bits together."""
