"""The ``causal-rl`` command: arguments in, text out."""

import re
import sys
import warnings
from collections.abc import Sequence

from causal_rl.cli import (  # noqa: F401  (they register their commands)
    estimation,
    evaluation,
    exploration,
    imitation,
    studies,
)
from causal_rl.cli.commands import app
from causal_rl.errors import CausalRLError


def main(arguments: Sequence[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
        try:
            app(arguments, result_action="return_value")
        except (CausalRLError, OSError) as error:
            sys.exit("\n".join([f"Error: {_in_flags(str(error))}", *getattr(error, "__notes__", [])]))


def _in_flags(message: str) -> str:
    """Advice that names a keyword argument, as the option that stands for it."""
    message = re.sub(r'\b(over|method)="(\w+)"', r"--\1 \2", message).replace("full_state=True", "--full-state")
    message = message.replace("with `features`", "with --feature")
    return re.sub(r"`(episodes|tolerance|resolution)`", r"--\1", message)
