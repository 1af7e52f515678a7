"""Sequential quadratic programming on finite differences (Han 1977, Powell 1978). Without constraints it is BFGS.

An iteration probes n points for the gradients (`model.py`), finds the least point of a quadratic model within the
linearized constraints and the box (`quadratic.py`), and searches along the line to there (`line.py`).
"""
