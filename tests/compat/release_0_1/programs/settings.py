"""A module that across_nodes.py imports."""

GAINS = {"n0": 1, "n1": 10}
