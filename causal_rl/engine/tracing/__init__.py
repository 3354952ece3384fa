"""Turns a user's scalar function into arithmetic without branches, by running it on symbols.

Python itself interprets the function, once for each way through its ``if``s. Wherever machine arithmetic would part
from Python's, the result carries a fault flag, and a flagged input is handed back to Python.
"""

from causal_rl.engine.tracing.expressions import Graph, Node, Untraceable
from causal_rl.engine.tracing.paths import Traced, trace

__all__ = ["Graph", "Node", "Traced", "Untraceable", "trace"]
