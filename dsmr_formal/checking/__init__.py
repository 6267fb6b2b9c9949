"""Confidence bounds, simulation, exact values, the optimum, the gap and falsification."""
