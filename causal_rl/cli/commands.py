"""The subcommands. Each reads its arguments, makes one or two library calls, and prints."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import causal_rl as crl
from causal_rl import envs
from causal_rl.cli.arguments import evidence, interventions, load_model, load_policy
from causal_rl.errors import QueryError
from causal_rl.interventions.questions import EPISODES

app = App(
    name="causal-rl",
    help="Causal questions about decision processes.",
    version=crl.__version__,
    default_parameter=Parameter(negative=(), show_default=False),
)

Model = Annotated[str, Parameter(help=f"A ready model ({', '.join(envs.MODELS)}), or `file.py:name`.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON, and nothing else.")]
ROWS_SHOWN = 50


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Setting:
    """The world that a question is about.

    Parameters
    ----------
    do
        An intervention: `stock=0` at step 0, or `order=5@3`, `order=5@3:6`, `order=5@always`. May be repeated.
    given
        Evidence, in the same form. It may also compare: `'stock<2@3'`.
    param
        Another value for a param: `price=5`.
    horizon
        Count only this many steps.
    discount
        In place of the model's own.
    full_state
        Let the optimal policy see hidden state.
    """

    do: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    param: tuple[str, ...] = ()
    horizon: int | None = None
    discount: float | None = None
    full_state: bool = False

    @property
    def objective(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "discount": self.discount}

    @property
    def keywords(self) -> dict[str, Any]:
        return {"do": interventions(self.do), "given": evidence(self.given), **self.objective}


USUAL = Setting()


@app.command(sort_key=0)
def demo(*, as_json: Json = False) -> None:
    """Emptying a shop's shelf, against finding it empty."""
    shop, empty = envs.shop(), {"stock": 0}
    cases: dict[str, dict[str, Any]] = {"usual": {}, "do": {"do": empty}, "given": {"given": empty}}
    values = {name: crl.value(shop, envs.restock, **case).mean for name, case in cases.items()}
    busy = {name: crl.distribution(shop, envs.restock, "season", **case)[1] for name, case in cases.items()}
    if as_json:
        print(json.dumps({name: {"value": values[name], "busy_season": busy[name]} for name in cases}))
        return
    print("A shop restocks every day. In the busy season it sells more, and starts with more on the shelf.\n")
    print(f"{'':<42}{'value':>9}{'change':>9}{'P(busy)':>9}")
    labels = {
        "usual": "On a usual day",
        "do": "We empty the shelf      do(stock=0)",
        "given": "We find it empty        given stock=0",
    }
    for name, label in labels.items():
        change = f"{values[name] - values['usual']:+.2f}" if cases[name] else ""
        print(f"{label:<42}{values[name]:>9.4f}{change:>9}{busy[name]:>9.1%}")
    print(
        "\nEmptying the shelf costs only the stock that was on it. Finding it empty is worse,"
        "\nbecause it is also news that the season is quiet. All the figures are exact.\n"
        "\nTry: causal-rl value shop --policy restock --do order=5@3"
    )


@app.command(sort_key=1)
def value(
    model: Model,
    /,
    *,
    policy: str = "optimal",
    setting: Setting = USUAL,
    method: Literal["auto", "exact", "simulate"] = "auto",
    episodes: int = EPISODES,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """A policy's expected return, under interventions and evidence.

    Parameters
    ----------
    policy
        `optimal` (the default), `random`, a constant, `order=2`, `restock`, `swing`, a name in the model's file, or
        `file.py:name`. The optimal policy is that of the model without the interventions.
    method
        By default it is exact where that is possible.
    episodes
        How many to simulate (default 10000).
    seed
        For the simulation's noise (default 0).
    """
    process = load_model(model, setting.param)

    def optimal() -> crl.Solution:
        try:
            return crl.solve(process, full_state=setting.full_state, **setting.objective)
        except QueryError as error:
            raise QueryError(f"No optimal policy was found, so name another with --policy. {error}") from None

    chosen = load_policy(policy, model, process, optimal)
    result = crl.value(process, chosen, method=method, episodes=episodes, seed=seed, **setting.keywords)
    print(json.dumps(asdict(result) | {"policy": policy}) if as_json else f"Value under {policy}: {_shown(result)}")


@app.command(sort_key=2)
def solve(
    model: Model,
    /,
    *,
    setting: Setting = USUAL,
    tolerance: float | None = None,
    over: Literal["domain", "reachable"] = "domain",
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """The optimal policy and its values.

    Parameters
    ----------
    tolerance
        The largest error allowed in a value.
    over
        Every declared state (the default), or those that can be reached from the start.
    out
        Write the whole table to a .csv, or a picture to a .png, .svg or .pdf.
    """
    _check_output(out, ".csv")
    process = load_model(model, setting.param)
    solution = crl.solve(process, tolerance=tolerance, over=over, full_state=setting.full_state, **setting.keywords)
    frame = solution.to_frame()
    if out and out.suffix.lower() == ".csv":
        frame.rename(columns=_inert).to_csv(out, index=False)
    elif out:
        solution.plot().savefig(out)
    if as_json:
        print(
            json.dumps(
                {"value": solution.value.mean, "error_bound": solution.error_bound, "states": frame.to_dict("records")}
            )
        )
        return
    print(f"Optimal value from the start: {_shown(solution.value)}\n\n{frame.head(ROWS_SHOWN).to_string(index=False)}")
    if len(frame) > ROWS_SHOWN:
        print(f"... and {len(frame) - ROWS_SHOWN:,} more rows. --out FILE.csv writes them all.")


@app.command(sort_key=3)
def graph(
    model: Model,
    /,
    *,
    do: tuple[str, ...] = (),
    steps: int | None = None,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Each variable's direct causes.

    Parameters
    ----------
    do
        Show the graph under an intervention, such as `shelf=3`.
    steps
        Unroll it from the start over this many steps.
    out
        Write a picture to a .png, .svg or .pdf.
    """
    _check_output(out)
    process = load_model(model).do(interventions(do))
    network = process.graph if steps is None else process.unroll(steps)
    if out:
        process.draw(steps).savefig(out)
    if as_json:
        print(
            json.dumps(
                {
                    "nodes": [{"name": name, **about} for name, about in network.nodes(data=True)],
                    "edges": list(network.edges),
                }
            )
        )
        return
    width = max(map(len, network))
    for name, about in network.nodes(data=True):
        causes = ", ".join(network.predecessors(name))
        notes = ["hidden"] * (about["kind"] == "state" and not about["observed"]) + ["do"] * about["intervened"]
        details = [f"<- {causes}"] * bool(causes) + [f"({note})" for note in notes]
        print(f"{name:<{width}}  {about['kind']:<8}{' '.join(details)}".rstrip())


def _shown(result: crl.Value) -> str:
    if result.exact:
        return f"{result.mean:.8g} (exact, to within {result.error_bound:.0e})"
    return f"{result.mean:.6g} ± {result.stderr:.2g} (standard error, from {result.episodes:,} episodes)"


def _check_output(out: Path | None, *also: str) -> None:
    """Before the work is done, not after."""
    kinds = (*also, ".png", ".svg", ".pdf")
    if out and out.suffix.lower() not in kinds:
        raise QueryError(f"--out must end in {', '.join(kinds)}, and {out.name} does not.")
    if out and not out.parent.is_dir():
        raise QueryError(f"There is no folder {out.parent} to write {out.name} in.")


def _inert(name: str) -> str:
    """A heading that a spreadsheet will not run as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name
