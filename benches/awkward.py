"""Seeded regression problems that are awkward to solve, though each has a plain optimum.

A problem's number fixes its family, its penalty and one of its traits, so that any 60 in a row
cover them all. The seed draws the other traits and the rows. `MORE_FAMILIES` make a second series.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit, ndtr

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

FAMILIES = ["gaussian", "binomial", "poisson", "gamma", "tweedie", "huber"]
# The multinomial has two classes, so that its optimum is a logistic one. "groups" is Poisson `--by`.
MORE_FAMILIES = [
    "probit",
    "cloglog",
    "negative-binomial",
    "quasipoisson",
    "quantile",
    "multinomial",
    "groups",
]
BINARY = ["binomial", "probit", "cloglog", "multinomial"]
COUNTS = ["poisson", "tweedie", "negative-binomial", "quasipoisson", "groups"]
# Each is the L1 penalty and the L2 penalty.
PENALTIES = [(0.0, 0.0), (0.0, 1e-5), (1e-4, 0.0), (0.0, 0.0), (1e-5, 1e-4)]
# Their number shares no factor with the numbers of families and of penalties.
TRAITS = [
    "heavy tails",
    "sorted",
    "rare events",
    "placeholder",
    "drift",
    "nested levels",
    "nearly equal levels",
    "many levels",
    "extreme weights",
    "nearly equal numbers",
    "far from zero",
]
CHANCE_OF_ANOTHER_TRAIT = 0.15
# The more rows there are, the further out one must lie to hold all of a column's curvature.
PLACEHOLDERS = [2**31 - 1, 999_999_999_999]
POWER = 1.5
DELTA = 1.345
QUANTILE = 0.8
THETA = 1.5
GROUPS = 3
MOST_LEVELS = 10_000


@dataclass
class Problem:
    family: str
    l1: float
    l2: float
    traits: list[str]
    numbers: dict[str, Floats]
    # Each categorical column's levels, numbered from 0. Level k is written as "k<k>".
    levels: dict[str, Codes]
    target: Floats
    weight: Floats
    # The negative binomial's, at which the coefficients are to be best.
    theta: float = THETA

    def table(self) -> pa.Table:
        names = pa.array([f"k{code}" for code in range(MOST_LEVELS)])
        levels = {name: names.take(codes) for name, codes in self.levels.items()}
        weight = {"w": self.weight} if "extreme weights" in self.traits else {}
        group = {"group": np.arange(len(self.target)) % GROUPS} if self.family == "groups" else {}
        return pa.table(self.numbers | levels | weight | group | {"y": self.target})

    def options(self) -> dict[str, str | float]:
        particular: dict[str, dict[str, str | float]] = {
            "tweedie": {"power": POWER},
            "huber": {"delta": DELTA},
            "quantile": {"quantile": QUANTILE},
            "probit": {"family": "binomial", "link": "probit"},
            "cloglog": {"family": "binomial", "link": "cloglog"},
            # Each class has half of the logistic coefficient.
            "multinomial": {"l2": 2 * self.l2},
            "groups": {"family": "poisson", "by": "group"},
        }
        options: dict[str, str | float] = {"target": "y", "family": self.family}
        options |= {"max_levels": MOST_LEVELS, "l1": self.l1, "l2": self.l2}
        options |= {"weight": "w"} if "extreme weights" in self.traits else {}
        return options | particular.get(self.family, {})

    def flags(self) -> list[str]:
        return [f"--{name.replace('_', '-')}={value}" for name, value in self.options().items()]

    def of_group(self, group: int) -> "Problem":
        return replace(self.of_rows(np.arange(group, len(self.target), GROUPS)), family="poisson")

    def of_rows(self, rows: Codes) -> "Problem":
        numbers = {name: it[rows] for name, it in self.numbers.items()}
        levels = {name: it[rows] for name, it in self.levels.items()}
        return replace(
            self, numbers=numbers, levels=levels, target=self.target[rows], weight=self.weight[rows]
        )


def problem(seed: int, number: int, families: list[str] = FAMILIES) -> Problem:
    rng = np.random.default_rng([seed, number])
    family, (l1, l2) = families[number % len(families)], PENALTIES[number % len(PENALTIES)]
    own = TRAITS[number % len(TRAITS)]
    traits = [it for it in TRAITS if rng.random() < CHANCE_OF_ANOTHER_TRAIT or it == own]
    rows = int(rng.integers(200_000, 300_000))

    numbers, levels = draw_numbers(rng, rows, traits), draw_levels(rng, rows, traits)
    slopes = np.r_[-0.5, rng.normal(0, 0.2, len(numbers) - 1)]
    # Clipping keeps the means finite under heavy tails, and leaves the model slightly wrong.
    eta = np.clip(np.column_stack(list(numbers.values())), -6, 6) @ slopes
    for codes in levels.values():
        eta += rng.normal(0, 0.25, MOST_LEVELS)[codes]
    if "drift" in traits:
        eta += np.linspace(-1, 1, rows) * (1 + 0.3 * np.clip(numbers["x1"], -6, 6))
    target = draw_target(rng, family, eta, traits)
    weight = rng.lognormal(0, 2.5, rows) if "extreme weights" in traits else np.ones(rows)

    if "far from zero" in traits:
        numbers["x2"] = 1e9 + 1e3 * numbers["x2"]
    if "placeholder" in traits:
        # With a target of 0 the row agrees with the negative slope, and so should not sway it.
        row = rng.integers(rows)
        numbers["x0"][row] = rng.choice(PLACEHOLDERS)
        if family in BINARY + COUNTS:
            target[row] = 0
    order = np.argsort(target, kind="stable") if "sorted" in traits else np.arange(rows)
    return Problem(family, l1, l2, traits, numbers, levels, target, weight).of_rows(order)


def draw_numbers(rng: np.random.Generator, rows: int, traits: list[str]) -> dict[str, Floats]:
    shape = (int(rng.choice([4, 12, 40])), rows)
    columns = rng.standard_t(2, shape) if "heavy tails" in traits else rng.normal(size=shape)
    if "drift" in traits:
        columns[1] += np.linspace(-2, 2, rows)
    if "nearly equal numbers" in traits:
        columns[3] = columns[1] + 1e-4 * rng.normal(size=rows)
    return {f"x{at}": column for at, column in enumerate(columns)}


def draw_levels(rng: np.random.Generator, rows: int, traits: list[str]) -> dict[str, Codes]:
    levels = {"kind": rng.integers(8, size=rows)}
    if "nested levels" in traits:
        zips = rng.integers(990, size=rows)
        levels |= {"state": zips // 33, "city": zips // 3, "zip": zips}
    if "nearly equal levels" in traits:
        home = rng.integers(700, size=rows)
        for name, moved in [("home", 0.0), ("store", 0.01), ("agent", 0.002)]:
            levels[name] = np.where(rng.random(rows) < moved, rng.integers(700, size=rows), home)
    if "many levels" in traits:
        # Squaring makes some levels common, and leaves others with a few rows.
        count = rng.integers(3000, MOST_LEVELS, endpoint=True)
        levels["item"] = (count * rng.random(rows) ** 2).astype(np.int64)
    return levels


def draw_target(rng: np.random.Generator, family: str, eta: Floats, traits: list[str]) -> Floats:
    rows, rate = len(eta), eta - 6 * ("rare events" in traits)
    match family:
        case "probit":
            return (rng.random(rows) < ndtr(rate / 2)).astype(float)
        case "cloglog":
            return (rng.exponential(size=rows) < np.exp(rate)).astype(float)
        case "negative-binomial" | "quasipoisson":
            return rng.poisson(rng.gamma(THETA, np.exp(rate) / THETA)).astype(float)
        case "binomial" | "multinomial":
            return (rng.random(rows) < expit(rate)).astype(float)
        case "poisson" | "groups":
            return rng.poisson(np.exp(rate)).astype(float)
        case "gamma":
            return rng.gamma(2, np.exp(eta) / 2)
        case "tweedie":
            # At a power of 1.5 this is a Poisson number of exponential amounts.
            root = np.exp(rate / 2)
            return rng.gamma(rng.poisson(root), root)
        case _:
            is_wild = family == "huber" or "heavy tails" in traits
            return eta + (rng.standard_t(2.5, rows) if is_wild else rng.normal(size=rows))
