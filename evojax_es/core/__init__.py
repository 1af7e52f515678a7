"""Spaces, problems, the comparison rule and the protocol that every algorithm follows."""
