"""Simulation: one fused kernel for each program, run over blocks of episodes on every core."""
