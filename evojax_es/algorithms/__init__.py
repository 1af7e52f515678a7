"""The algorithms: a folder for each family, a module for each algorithm."""
