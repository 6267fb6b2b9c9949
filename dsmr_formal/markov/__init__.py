"""Finite Markov models as arrays, their solvers and the bridge to Storm."""
