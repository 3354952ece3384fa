"""Policies that get to a set of states: exactly in a finite model, and on a grid in a continuous one."""
