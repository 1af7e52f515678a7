"""Calling an unchanged function on weights with low-rank noise, without forming them."""
