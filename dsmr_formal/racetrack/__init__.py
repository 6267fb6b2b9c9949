"""Racetrack: map files, dynamics, features, a Gymnasium environment, model writers."""
