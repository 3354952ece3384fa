"""Exploration where observations can be counted: the strategies, their compiled run, and its result."""
