"""Exact answers for finite models, by enumerating them into sparse arrays."""
