"""COCO's noiseless `bbob` suite.

The definitions and their symbols are those of Hansen, Finck, Ros and Auger (2009), "Real-parameter black-box
optimization benchmarking 2009: noiseless functions definitions", INRIA RR-6829.
"""
