"""Model selection among fixed policies."""

from causal_rl.exploration.selection.ranking import Selection, select

__all__ = ["Selection", "select"]
