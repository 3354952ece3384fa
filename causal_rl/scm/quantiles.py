"""Inverse distribution functions, in scalar Python that the engine can also compile."""

import math

# Wichura's algorithm AS 241 (Applied Statistics 37, 1988): three rational functions, highest power first.
_CENTRE = (
    (2.5090809287301226727e3, 3.3430575583588128105e4, 6.7265770927008700853e4, 4.5921953931549871457e4,
     1.3731693765509461125e4, 1.9715909503065514427e3, 1.3314166789178437745e2, 3.3871328727963666080),
    (5.2264952788528545610e3, 2.8729085735721942674e4, 3.9307895800092710610e4, 2.1213794301586595867e4,
     5.3941960214247511077e3, 6.8718700749205790830e2, 4.2313330701600911252e1, 1.0),
)  # fmt: skip
_NEAR_TAIL = (
    (7.7454501427834140764e-4, 2.2723844989269184583e-2, 2.4178072517745061177e-1, 1.2704582524523683826,
     3.6478483247632046050, 5.7694972214606914055, 4.6303378461565452959, 1.4234371107496835773),
    (1.0507500716444168432e-9, 5.4759380849953449460e-4, 1.5198666563616457197e-2, 1.4810397642748007459e-1,
     6.8976733498510000455e-1, 1.6763848301838038494, 2.0531916266377588219, 1.0),
)  # fmt: skip
_FAR_TAIL = (
    (2.0103343992922881327e-7, 2.7115555687434875782e-5, 1.2426609473880784386e-3, 2.6532189526576123093e-2,
     2.9656057182850489123e-1, 1.7848265399172913358, 5.4637849111641143699, 6.6579046435011037772),
    (2.0442631033899397856e-15, 1.4215117583164458887e-7, 1.8463183175100546818e-5, 7.8686913114561329059e-4,
     1.4875361290850614853e-2, 1.3692988092273580531e-1, 5.9983220655588793769e-1, 1.0),
)  # fmt: skip


def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def standard_normal(u: float) -> float:
    offset = u - 0.5
    if abs(offset) <= 0.425:
        x = 0.180625 - offset * offset
        return offset * polynomial(_CENTRE[0], x) / polynomial(_CENTRE[1], x)
    depth = math.sqrt(-math.log(min(u, 1.0 - u)))
    (above, below), x = (_NEAR_TAIL, depth - 1.6) if depth <= 5.0 else (_FAR_TAIL, depth - 5.0)
    return math.copysign(polynomial(above, x) / polynomial(below, x), offset)


def few_trials(u: float, n: int, p: float) -> int:
    """The binomial quantile without a branch, which vectorises when ``n`` is a small constant."""
    failures = [1.0]
    for _ in range(n):
        failures.append(failures[-1] * (1.0 - p))
    count, total, successes = 0, 0.0, 1.0
    for k in range(n):
        total = total + math.comb(n, k) * successes * failures[n - k]
        count, successes = count + (u > total), successes * p
    return count


# Nine standard deviations and REACH more counts from its mean, a binomial or Poisson law has under 1e-17 left.
REACH = 30.0

# A search skips ahead only to a count where Stirling's series gives its probability. Unlike a difference of lgammas,
# that keeps its digits when the count is large.
STIRLING_FROM = 100.0


def binomial(u: float, n: float, p: float) -> int:
    mirrored = p > 0.5
    if mirrored:
        u, p = 1.0 - u, 1.0 - p
    width = 9.0 * math.sqrt(n * p * (1.0 - p)) + REACH
    k, last = (n * p - width) // 1.0, min(n, n * p + width)
    if k < STIRLING_FROM:
        k, log_mass = 0.0, n * math.log1p(-p)
    else:
        rest, short = n - k, n * p - k
        log_mass = 0.5 * math.log(n / (math.tau * k * rest)) + (1 / n - 1 / k - 1 / rest) / 12
        log_mass += (k**-3.0 + rest**-3.0 - n**-3.0) / 360
        log_mass += k * math.log1p(short / k) + rest * math.log1p(-short / rest)
    total = mass = math.exp(log_mass)
    odds = p / (1.0 - p)
    while total < u and k < last:
        mass *= odds * (n - k) / (k + 1.0)
        total, k = total + mass, k + 1.0
    return int(n - k if mirrored else k)


def poisson(u: float, rate: float) -> int:
    width = 9.0 * math.sqrt(rate) + REACH
    k = (rate - width) // 1.0
    if k < STIRLING_FROM:
        k, log_mass = 0.0, -float(rate)
    else:
        log_mass = k * math.log1p((rate - k) / k) - (rate - k)
        log_mass += k**-3.0 / 360 - 1 / (12 * k) - 0.5 * math.log(math.tau * k)
    total = mass = math.exp(log_mass)
    while total < u and k < rate + width:
        k += 1.0
        mass *= rate / k
        total += mass
    return int(k)
