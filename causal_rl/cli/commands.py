"""The subcommands. Each reads its arguments, makes one or two library calls, and prints."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import causal_rl as crl
from causal_rl import envs
from causal_rl.cli.arguments import goal, load_model
from causal_rl.cli.clauses import interventions
from causal_rl.cli.output import check_output, print_json, print_table, save, shown
from causal_rl.cli.settings import USUAL, Setting
from causal_rl.errors import QueryError
from causal_rl.files import read_table
from causal_rl.interventions.questions import EPISODES, Method
from causal_rl.interventions.solutions import Over
from causal_rl.scm.couplings import Noise

app = App(
    name="causal-rl",
    help="Causal questions about decision processes.",
    version=crl.__version__,
    default_parameter=Parameter(negative=(), show_default=False),
)

Model = Annotated[str, Parameter(help=f"A ready model ({', '.join(envs.MODELS)}), or `file.py:name`.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON, and nothing else.")]


@app.command(sort_key=0)
def demo(*, as_json: Json = False) -> None:
    """Emptying a shop's shelf, against finding it empty."""
    shop, empty = envs.shop(), {"stock": 0}
    cases: dict[str, dict[str, Any]] = {"usual": {}, "do": {"do": empty}, "given": {"given": empty}}
    values = {name: crl.value(shop, envs.restock, **case).mean for name, case in cases.items()}
    busy = {name: crl.distribution(shop, envs.restock, "season", **case)[1] for name, case in cases.items()}
    if as_json:
        print_json(**{name: {"value": values[name], "busy_season": busy[name]} for name in cases})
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
    method: Method = "auto",
    episodes: int = EPISODES,
    seed: int = 0,
    scheduler: str | None = None,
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
    scheduler
        The address of a Dask scheduler, whose workers share the episodes.
    """
    process = load_model(model, setting.param)
    chosen = setting.policy(policy, model, process)
    result = crl.value(
        process, chosen, method=method, episodes=episodes, seed=seed, scheduler=scheduler, **setting.keywords
    )
    print(json.dumps(asdict(result) | {"policy": policy}) if as_json else f"Value under {policy}: {shown(result)}")


@app.command(sort_key=2)
def solve(
    model: Model,
    /,
    *,
    setting: Setting = USUAL,
    tolerance: float | None = None,
    over: Over = "domain",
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
    check_output(out, ".csv")
    process = load_model(model, setting.param)
    solution = crl.solve(process, tolerance=tolerance, over=over, full_state=setting.full_state, **setting.keywords)
    frame = solution.to_frame()
    save(out, lambda: frame, solution.plot)
    if as_json:
        print_json(value=solution.value.mean, error_bound=solution.error_bound, states=frame.to_dict("records"))
        return
    print(f"Optimal value from the start: {shown(solution.value)}\n")
    print_table(frame, "--out FILE.csv writes them all.")


@app.command(sort_key=3)
def target(
    model: Model,
    /,
    *,
    to: tuple[str, ...],
    then: str | None = None,
    setting: Setting = USUAL,
    over: Over = "domain",
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """The surest and then the shortest way to a set of states.

    Parameters
    ----------
    to
        The target: `stock=15,season=1`, `'position>-1,position<-0.9'`, or a predicate in the model's file.
    then
        A policy to follow on arrival, as for `value --policy`. Its value from the switch is printed too.
    over
        Every declared state (the default), or those that can be reached from the start.
    seed
        For the rollouts that check a continuous model's option (default 0).
    out
        Write the option's table to a .csv, or a picture of a route to a .png, .svg or .pdf.
    """
    check_output(out, ".csv")
    process = load_model(model, setting.param)
    start = {name: setting.keywords[name] for name in ("do", "given")}
    option = crl.target(process, goal(to, model), over=over, full_state=setting.full_state, seed=seed, **start)
    executor = None if then is None else setting.policy(then, model, process)
    score = then and crl.value(process, option.then(executor), from_switch=True, seed=seed, **setting.keywords)
    save(out, option.to_frame, option.plot)
    stops = option.termination.reset_index()
    if as_json:
        figures = {name: getattr(option, name) for name in ("expected_steps", "success_probability", "exact", "stderr")}
        after = {"value_from_switch": asdict(score)} if score else {}
        print_json(**figures, **after, termination=stops.to_dict("records"))
        return
    error = "exact" if option.exact else f"± {option.stderr:.2g}, from rollouts of a policy found on a grid"
    print(f"Arrives with probability {option.success_probability:.6g}, in {option.expected_steps:.8g} steps ({error}).")
    if score:
        print(f"Value under {then} from there: {shown(score)}")
    print("\nWhere it stops:")
    likeliest = stops.sort_values(stops.columns[-1], ascending=False, kind="stable")
    print_table(likeliest if option.exact else stops.iloc[:, :-1].describe().iloc[[1, 3, -1]].reset_index(names=""))


@app.command(sort_key=4)
def counterfactual(
    model: Model,
    log: Path,
    /,
    *,
    policy: str,
    setting: Setting = USUAL,
    episode: float | None = None,
    noise: Noise = "inverse_cdf",
    tolerance: float = 0.0,
    episodes: int = EPISODES,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """What a logged episode would have earned under `--do`.

    Parameters
    ----------
    log
        A CSV file with a row for each step, and a column for each of any of the variables.
    policy
        The policy that produced the log, as for `value --policy`.
    episode
        Which value of the log's `episode` column to use.
    noise
        How a Categorical turns its noise into a value (default inverse_cdf).
    tolerance
        How far a logged real may be from the true one, if the log was rounded.
    episodes
        How many particles to use, if the model is continuous (default 10000).
    seed
        For the particles and the trajectories (default 0).
    out
        Write draws of both worlds to a .csv, or a picture of them to a .png, .svg or .pdf.
    """
    check_output(out, ".csv")
    if setting.given:
        raise QueryError("A counterfactual's evidence is its log. Put the --given values there.")
    process = load_model(model, setting.param)
    frame = read_table(log, [*process.variables, "episode", "step"])
    if episode is not None:
        if "episode" not in frame or episode not in frame["episode"].to_numpy():
            raise QueryError(f"{log} has no episode {episode:g}. Check its `episode` column.")
        frame = frame[frame["episode"] == episode]
    chosen, do = setting.policy(policy, model, process), interventions(setting.do)
    result = crl.counterfactual(
        process,
        chosen,
        frame,
        do=do,
        noise=noise,
        tolerance=tolerance,
        episodes=episodes,
        seed=seed,
        **setting.objective,
    )
    save(out, result.to_frame, result.plot)
    if as_json:
        print_json(value=asdict(result.value), factual_value=asdict(result.factual_value))
        return
    print(f"As logged:       {shown(result.factual_value)}\nCounterfactual:  {shown(result.value)}")


@app.command(sort_key=5)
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
    check_output(out)
    process = load_model(model).do(interventions(do))
    network = process.graph if steps is None else process.unroll(steps)
    if out:
        process.draw(steps).savefig(out)
    if as_json:
        print_json(
            nodes=[{"name": name, **about} for name, about in network.nodes(data=True)], edges=list(network.edges)
        )
        return
    width = max(map(len, network))
    for name, about in network.nodes(data=True):
        causes = ", ".join(network.predecessors(name))
        notes = ["hidden"] * (about["kind"] == "state" and not about["observed"]) + ["do"] * about["intervened"]
        details = [f"<- {causes}"] * bool(causes) + [f"({note})" for note in notes]
        print(f"{name:<{width}}  {about['kind']:<8}{' '.join(details)}".rstrip())
