"""The ``explore`` subcommand."""

import json
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import causal_rl as crl
from causal_rl.cli.arguments import load_environment
from causal_rl.cli.commands import Json, app
from causal_rl.cli.output import json_rows, print_json, print_table
from causal_rl.errors import CausalRLError, QueryError
from causal_rl.exploration.entry import discount_for
from causal_rl.exploration.observations import as_environment, is_rich, layout_of
from causal_rl.exploration.tabular.references import Reference
from causal_rl.exploration.tabular.strategies import STRATEGIES

MOST_STATES_SOLVED = 10**6


@app.command(sort_key=6)
def explore(
    env: str,
    /,
    *,
    steps: int = 100_000,
    strategy: Annotated[
        str, Parameter(help=f"One of {', '.join(STRATEGIES)}. The first is the default.")
    ] = "targeting",
    discount: float | None = None,
    time_limit: int | None = None,
    settings: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Learn Q* in every reachable state, from steps alone. Ctrl-C keeps what was learned.

    Parameters
    ----------
    env
        A Gymnasium id, a ready model, or `file.py:name`.
    steps
        How many to take (default 100,000).
    discount
        The default is a model's own, or else 0.99.
    time_limit
        Cut each episode after this many steps.
    settings
        A setting of the strategy, as in `--set epsilon=0.3`. May be repeated.
    seed
        For the environment and the learner (default 0).
    out
        A folder to save the result and its plots in.
    """
    source = load_environment(env)
    environment, chosen = as_environment(source), dict(map(_setting, settings))
    if out:
        out.mkdir(parents=True, exist_ok=True)
    chosen |= {"steps": steps, "strategy": strategy, "discount": discount, "time_limit": time_limit, "seed": seed}
    try:
        result = crl.explore(source, reference=_truth(environment, discount), **chosen)
    except Exception as error:
        if out and hasattr(error, "partial"):
            error.partial.save(out)
        raise
    tabular = isinstance(result, crl.Exploration)
    if out:
        result.save(out)
        result.plot().savefig(out / ("states.png" if tabular else "history.png"))
        if tabular:
            result.plot_history().savefig(out / "history.png")
    if as_json:
        last = json_rows(result.history.tail(1))
        print_json(**next(iter(last), {}) | {"steps": result.steps, "interrupted": result.interrupted})
        return
    print(result)
    if tabular and len(untried := result.untried):
        print("\nNever tried:")
        print_table(untried)


def _setting(text: str) -> tuple[str, Any]:
    """The value is JSON, or else a plain word."""
    name, equals, value = text.partition("=")
    if not equals or name in ("env", "reference"):
        raise QueryError(f"--set cannot read `{text}`. Write name=value, with the name of a setting of the strategy.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _truth(env: Any, discount: float | None) -> Any:
    """Q*, to report the error, where the environment has a model that is quick to solve."""
    if is_rich(env) or not (layout := layout_of(env)).listed or layout.size > MOST_STATES_SOLVED:
        return None
    try:
        model = env.unwrapped.model if layout.named else crl.from_gymnasium(env)
        return Reference.of(model, layout, discount_for(env, discount)).q
    except CausalRLError:
        return None
