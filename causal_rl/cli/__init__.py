"""The ``causal-rl`` command: arguments in, text out."""

import sys
import warnings
from collections.abc import Sequence

from causal_rl.cli.commands import app
from causal_rl.errors import CausalRLError


def main(arguments: Sequence[str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"Note: {message}", file=sys.stderr)
        try:
            app(arguments, result_action="return_value")
        except (CausalRLError, OSError) as error:
            sys.exit(f"Error: {error}")
