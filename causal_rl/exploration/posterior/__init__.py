"""Posteriors over Q-values."""

from causal_rl.exploration.posterior.separate import QPosterior

__all__ = ["QPosterior"]
