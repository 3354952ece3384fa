"""Runs a model: compiled simulation, exact enumeration and solvers."""
