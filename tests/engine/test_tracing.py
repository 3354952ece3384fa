"""Traced functions against plain Python: generated ones, and the idioms that users write."""

import bisect
import dataclasses
import enum
import functools
import itertools
import math
import os
import random
import time
import typing
import warnings

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.engine.columns import Evaluator
from causal_rl.engine.tracing import Graph, Untraceable, trace
from causal_rl.engine.tracing.expressions import Formula, ancestry
from causal_rl.scm.domains import as_number
from causal_rl.scm.programs import Program
from causal_rl.scm.variables import declare

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
INTEGERS = [0, 1, -1, 2, 3, -7, 64, 255, -129, 2**31, 2**53, -(2**53), 2**53 - 1, 94906267, 10**15 + 1]
REALS = [0.0, -0.0, 0.1, 0.5, -0.5, 1.0, -1.0, 2.5, 2.675, 0.125, -3.75, 1e-320, 1e16, 1e308, math.inf, -math.inf]
BOUNDS = {"i": (-4, 5), "j": (0, 3), "n": (-(2**53), 2**53), "x": None, "y": None}
DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
TABLES = {
    **{f"T_{name}": np.array([3, 0, 1, -2.5, 100.1, 127]).astype(int if "int" in name else float) for name in DTYPES},
    "SHORT": [1, 2.5, -3, 0],
    "LONG": [place / 4 if place % 3 else place - 9 for place in range(40)],
    "KEYED": {-1: 2, 0: 0.5, 1: 0, 2: -7, 3: 2**40, 5: 1},
}
TABLES |= {f"T_{name}": TABLES[f"T_{name}"].astype(name) for name in DTYPES}
FORMS = [
    *(f"(# {op} #)" for op in ["+", "-", "*", "/", "//", "%"] * 3),
    *(f"(# {op} #)" for op in ["<", "<=", "==", "!=", ">", "&", "|", "^", "and", "or"]),
    *["(-#)", "(+#)", "(~#)", "(not #)", "(# if # else #)", "(# < # <= #)", "(# << j)", "(# >> i)", "(# % 1)"],
    *["(# ** 0)", "(int(#) ** 3)", "(2 ** i)", "(i ** j)", "(i ** i)", "(# // 4)", "(# % 8)", "(# / 4)"],
    *(f"{name}(#)" for name in ["abs", "int", "float", "bool", "round", "np.abs", "np.sign", "np.floor", "np.ceil"]),
    *(f"math.{name}(#)" for name in ["floor", "ceil", "trunc", "sqrt", "fabs", "isnan", "isinf", "sin", "exp", "log"]),
    *(f"np.{name}(#)" for name in ["sqrt", "square", "rint", "float32", "int64", "logical_not", "round", "radians"]),
    *(f"{name}(#, #)" for name in ["min", "max", "min", "max", "np.minimum", "np.maximum", "np.add", "np.multiply"]),
    *(f"math.{name}(#, #)" for name in ["copysign", "atan2", "hypot", "isclose", "pow"]),
    *["round(#, 2)", "round(#, 0)", "np.round(#, 1)", "divmod(#, #)[1]", "sum([#, #, #, #])", "(# in (1, 2.5))"],
    *["np.where(#, #, #)", "np.clip(#, #, #)", "np.array([#, #])[j - 2]"],
    *(f"np.{name}([#, #])" for name in ["sum", "max", "argmin", "mean", "prod", "any"]),
    *["np.searchsorted([#, #], #)", "np.cumsum([#, #])[1]"],
    *["(np.array([#, #]) * #).min()", "LONG[int(#)]", "KEYED.get(int(#), #)", "T_int8[int(#)]"],
]
LEAVES = [
    *"iijjnnxxxyy" * 3,
    *["0", "1", "2", "(-1)", "3", "7", "300", "0.0", "0.1", "(-2.5)", "1e300", "True", "False", "(2**53)", "(i > 0)"],
    *(f"{name}[{index}]" for name, index in zip(TABLES, itertools.cycle("ij"))),
    *["np.float32(0.1)", "np.int8(100)", "np.uint8(3)", "np.float64(-1.5)", "np.True_"],
]


def expression(rng, depth, leaves):
    if not depth or rng.random() < 0.15:
        return rng.choice(leaves)
    first, *rest = rng.choice(FORMS).split("#")
    return first + "".join(expression(rng, depth - 1, leaves) + part for part in rest)


def generated(seed):
    """A random function of i, j, n, x and y, and its source."""
    rng = random.Random(seed)
    shared, more = expression(rng, 2, LEAVES), [*LEAVES, *["a"] * 15]
    body = [f"a = {shared}"]
    if seed % 2:
        test, other, yes, no = (expression(rng, depth, more) for depth in (1, 1, 2, 1))
        body += [f"if {test}: return {yes}", f"elif {other}: a = {no}"]
    source = "\n    ".join(["def f(i, j, n, x, y):", *body, f"return {expression(rng, 2, more)}"])
    scope = {"math": math, "np": np, "__name__": "generated", **TABLES}
    with warnings.catch_warnings(action="ignore"):
        exec(source, scope)
    return scope["f"], source


@functools.cache
def inputs(size=96):
    rng = np.random.default_rng(0)
    reals = [*REALS, math.nan, *rng.normal(0, 3, 12)]
    pools = {"i": range(-4, 6), "j": range(4), "n": INTEGERS, "x": reals, "y": reals}
    return {name: rng.choice(np.array(pool), size) for name, pool in pools.items()}


def in_python(function, columns):
    """A number for each row, or None where there is none."""
    answers = []
    for row in zip(*(column.tolist() for column in columns.values()), strict=True):
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                answers.append(as_number(function(*row)))
        except Exception:
            answers.append(None)
    return answers


def as_traced(function, columns, bounds):
    """The values and the flags. Every integer on the way must stay within its bounds, flagged or not."""
    graph, size = Graph(), len(next(iter(columns.values())))
    leaves = [graph.leaf("input", int if bounds[name] else float, name, bounds[name] or (0, 0)) for name in columns]
    traced = trace(graph, function, leaves)
    roots = [traced.values[0], traced.fault]
    whole = [node for node in ancestry(roots) if node.kind is int and node.op != "table"]
    values, flags, *others = Formula(roots + whole)(dict(zip(leaves, columns.values(), strict=True)))
    for node, column in zip(whole, others, strict=True):
        assert node.bounds[0] <= int(np.min(column)) <= int(np.max(column)) <= node.bounds[1], node.op
    return np.broadcast_to(values, size).tolist(), np.broadcast_to(flags, size)


def disagreements(function, columns, bounds, tolerance=0.0):
    values, flags = as_traced(function, columns, bounds)
    wrong = [
        ({name: column[row].item() for name, column in columns.items()}, value, answer)
        for row, (value, answer) in enumerate(zip(values, in_python(function, columns), strict=True))
        if not flags[row]
        if answer is None
        or not (value == answer or (value != value and answer != answer) or abs(value - answer) < tolerance)
    ]
    return wrong, flags


@pytest.mark.parametrize("batch", range(2 * ROUNDS))
def test_generated_functions_agree_with_python_wherever_they_are_not_flagged(batch):
    compared, failures = 0, []
    for seed in range(250 * batch, 250 * (batch + 1)):
        function, source = generated(seed)
        try:
            wrong, flags = disagreements(function, inputs(), BOUNDS)
        except Untraceable:
            continue
        compared += np.sum(~flags)
        failures += [f"{source}\n{wrong[0]}"] if wrong else []
    assert not failures, "\n".join(failures)
    assert compared > 0.25 * 250 * len(inputs()["i"])


def answerable(function):
    """The rows of `inputs` on which Python gives a number that a variable may take, and those numbers."""
    answers = in_python(function, inputs())
    rows = [row for row, answer in enumerate(answers) if answer is not None and answer == answer]
    return rows, [answers[row] for row in rows]


@pytest.mark.filterwarnings("ignore")
def test_columns_give_pythons_answers_and_errors_on_flagged_rows_too():
    parents = tuple(declare(name, 0, None, ()) for name in BOUNDS)
    for seed in range(200 * ROUNDS):
        function, source = generated(seed)
        variable = declare("f", function, None, BOUNDS)
        evaluator = Evaluator(Program((*parents, variable), {}, {}, {}, (), {}, False, frozenset()))
        rows, answers = answerable(function)
        if rows:
            columns = {name: column[rows] for name, column in inputs().items()}
            assert evaluator.draw(variable, columns, len(rows), None, 0).tolist() == answers, source
        if len(rows) < len(inputs()["i"]):
            with pytest.raises(crl.MechanismError):
                evaluator.draw(variable, inputs(), len(inputs()["i"]), None, 0)
                pytest.fail(source)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("batch", range(ROUNDS))
def test_one_kernel_of_generated_functions_gives_the_bits_that_numpy_does(batch):
    columns = {name: np.nan_to_num(column, posinf=9.5, neginf=-1e300) for name, column in inputs().items()}
    functions = {}
    for seed in itertools.count(1000 * batch):
        function, _ = generated(seed)
        try:
            values, flags = as_traced(function, columns, BOUNDS)
        except Untraceable:
            continue
        if not flags.any() and not np.isnan(values).any() and len(set(values)) > 2:  # A flag would hide the kernel.
            functions[f"f{seed}"] = function
        if len(functions) == 20:
            break
    model = crl.CausalMDP(
        state={"row": Discrete(96)},
        action={"action": Discrete(1)},
        initial={"row": crl.Categorical([1 / 96] * 96)},
        step={
            **{name: lambda row, column=column: column[row].item() for name, column in columns.items()},
            **{name: crl.Mechanism(_narrowing(function), list(BOUNDS)) for name, function in functions.items()},
            "next_row": 0,
            "reward": 0,
        },
    )
    compiled, numpy = (crl.rollout(model, 0, episodes=600, horizon=1, engine=name) for name in ("compiled", "numpy"))
    for name, function in functions.items():
        assert np.asarray(compiled[name], float).tobytes() == np.asarray(numpy[name], float).tobytes(), name
        assert np.array_equal(compiled[name], np.array(in_python(function, columns))[compiled["row"]]), name


def _narrowing(function):
    return lambda i, j, n, x, y: function(min(max(i, -4), 5), min(max(j, 0), 3), n, x, y)


class Move(enum.IntEnum):
    LEFT, STAY, RIGHT, JUMP = range(4)


class Weather(enum.Enum):
    SUN, RAIN, SNOW, FOG = range(4)


class Cell(typing.NamedTuple):
    row: int
    column: int


class Segment(typing.NamedTuple):
    low: float
    high: float

    def holds(self, x):
        return self.low <= x <= self.high


@dataclasses.dataclass
class Pair:
    first: float
    second: float = 2.0


@dataclasses.dataclass(frozen=True)
class Config:
    price: float = 2.5
    costs: tuple = (1, 2, 4, 8)
    scale: typing.ClassVar[float] = 0.5

    @property
    def margin(self):
        return self.price - 1

    def profit(self, units):
        return self.margin * units - self.costs[units] * self.scale

    def __call__(self, x):
        return self.price * x

    def __contains__(self, x):
        return x > 1

    def __iter__(self):
        return iter(self.costs)


CONFIG, GOAL, SEGMENT = Config(), Cell(1, 2), Segment(-1.0, 1.0)
WEIGHTS, GRID, SINGLE = np.array([0.5, -2.0, 4.0]), np.arange(40).reshape(10, 4), np.float32([0.1, 0.7, 3])
WALLS = [(row, row % 4) for row in range(20)]
PAYS = {Weather.SUN: 1.0, Weather.RAIN: -1.0, Weather.SNOW: 0.0, Weather.FOG: 3}
BY_CELL = {(row, column): row * column for row in range(-4, 6) for column in range(4)}
CHOOSE, LIMIT = max, 3


def scaled(x, by=2.0, *, shift=0):
    return x * by + shift


@functools.cache
def fibonacci(k):
    return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)


def one_hot(i, j, x):
    p = np.zeros(4)
    p[j] = 1
    p[0] += 0.5
    p /= p.sum()
    return p[i % 4]


def stored_in_integers(i, j, x):
    counts = np.array([i, j])
    counts[0] = x
    view = counts[:1]
    view += 1
    return counts[0]


def matched(i, j, x):
    match i, j:
        case 0, 0:
            return 1
        case _, 1 | 2:
            return x
    match SEGMENT:
        case low, _:
            return low
    return 0


def looped(i, j, x):
    total, seen = 0, []
    for k in range(j):
        seen.append(k * x)
        total += seen[-1]
    while j > 0:
        j, total = j - 1, total * 0.5
    return total


def imported(i, j, x):
    from math import cos

    return cos(x)


DOUBLED = functools.partial(scaled, by=3.0, shift=1)
IDIOMS = [
    *(one_hot, stored_in_integers, matched, looped, imported),
    lambda i, j, x: CONFIG.profit(j) + CONFIG(x) + Config.scale + getattr(CONFIG, "price"),  # noqa: B009
    lambda i, j, x: i in CONFIG,
    lambda i, j, x: DOUBLED(x) + scaled(i, shift=j) + fibonacci(10) + fibonacci(j),
    lambda i, j, x: (j == Move.RIGHT) + Move(j).value + len(Move),
    lambda i, j, x: PAYS[Weather(j)] + (Weather(j) is Weather.RAIN) + Weather["SNOW"].value,
    lambda i, j, x: (Cell(i, j) == GOAL) + ((i, j) == GOAL) + Cell(i, j).row + GOAL.column + GOAL[0],
    lambda i, j, x: SEGMENT.holds(x) + SEGMENT[1] + Pair(x).first * Pair(i).second,
    lambda i, j, x: ((i, j) in WALLS) + WALLS[i][1] + BY_CELL[i, j] + (i in {1, 2}) + {0: 5, 1: 6}.get(j, x),
    lambda i, j, x: sum(w * v for w, v in zip(WEIGHTS, (i, j, x), strict=True)),
    lambda i, j, x: sum([x, 0.1, 1e16, i, x / 3, -1e16]),
    lambda i, j, x: sum(max(x - k, 0) for k in range(20)) > 3.21,
    lambda i, j, x: np.dot(WEIGHTS, [i, j, 1]) + WEIGHTS @ np.array([i, j, 2]) + np.linalg.norm([i, j]),
    lambda i, j, x: np.argmax(GRID[i]) + GRID[i, j] + GRID.T[j, i] + GRID[:, j].sum() + GRID.shape[0] + GRID.max(),
    lambda i, j, x: (SINGLE * x)[1] + (x * SINGLE.reshape(3, 1))[0, 0] + SINGLE.astype(float)[0],
    lambda i, j, x: np.where(np.array([i, x]) > 0, 1, -1).sum() + np.clip([i, x], -1, 1).max() + np.any(GRID[i] == j),
    lambda i, j, x: np.searchsorted([-1, 0, 2], x) + np.searchsorted(GRID[0], i, side="right") + GRID[i].cumsum()[2],
    lambda i, j, x: GRID[i].tolist()[j] ** -j if i else WEIGHTS.tolist()[0],
    lambda i, j, x: round(x, 2) + round(i * 0.005, 2) + np.round(x, 3) + round(i, 1),
    lambda i, j, x: math.hypot(x, i) + math.dist((i, j), GOAL) + math.comb(5, j) + math.log(j + 1, 2),
    lambda i, j, x: sorted([i, j, x])[1] + bisect.bisect([0, 1, 2], x) + max(range(3), key=lambda k: WEIGHTS[k] * x),
    lambda i, j, x: i + (type(LIMIT) == int) + 2 * (CHOOSE == max) + 4 * isinstance(LIMIT, (int, float)),  # noqa: E721, SIM300
    lambda i, j, x: "abcd".index("abcd"[j]) + [k * x for k in range(4)][j] + any(k == i for k in range(3)),
]


@pytest.mark.parametrize("function", IDIOMS, ids=lambda function: f"line {function.__code__.co_firstlineno}")
def test_ordinary_python_traces_without_flags(function):
    rng = np.random.default_rng(1)
    columns = {"i": rng.integers(-4, 6, 200), "j": rng.integers(0, 4, 200), "x": rng.normal(0, 2, 200)}
    wrong, flags = disagreements(function, columns, BOUNDS)
    assert not wrong
    assert not flags.any()


@pytest.mark.parametrize(
    "function", [lambda x, y: round(x, 2), lambda x, y: round(y, 1), lambda x, y: math.hypot(x, y)]
)
def test_rounding_and_hypot_are_exact(function):
    columns = {"x": np.arange(-10_000, 10_000) / 1000, "y": np.random.default_rng(2).normal(0, 50, 20_000)}
    wrong, flags = disagreements(function, columns, BOUNDS)
    assert not wrong
    assert not flags.any()


@pytest.mark.parametrize(
    "function",
    [
        lambda i, j, n, x, y: math.atan2(-max(x, 0), -1),
        lambda i, j, n, x, y: (max(n, 0.5) * 3 + 1) % 2,
        lambda i, j, n, x, y: (2**i * 2**50 + 1) % 2,
        lambda i, j, n, x, y: np.array([i, x]).max(),
        lambda i, j, n, x, y: np.sum([max(n, 0.5), 2]),
    ],
)
def test_a_number_that_may_be_an_int_or_a_float_keeps_the_meaning_of_both(function):
    wrong, flags = disagreements(function, inputs(), BOUNDS)
    assert not wrong
    assert not flags.all()


def guarded(x):
    try:
        return 1 / x
    except ZeroDivisionError:
        return 0


def halvings(x):
    count = 0
    while x > 1:
        x, count = x / 2, count + 1
    return count


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (guarded, "try or with"),
        (halvings, "loop whose length depends"),
        (lambda x: isinstance(x, float), "type of an input"),
        (lambda x: (x > 0) is True, "`is`"),
        (lambda x: math.gamma(x), "calls gamma"),
        (lambda x: x + time.time(), "uses time"),
        (lambda x: print("step") or x, "calls print"),
        (lambda x: WALLS.append(x) or x, "append"),
        (lambda x: WEIGHTS.fill(0) or x, "fill"),
        (lambda x: WEIGHTS[x], "indexes a table with a float"),
    ],
)
def test_what_has_no_compiled_equal_is_refused_with_a_reason(function, reason):
    graph = Graph()
    with pytest.raises(Untraceable, match=reason):
        trace(graph, function, [graph.leaf("input", float, "x")])
