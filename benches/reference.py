"""The optimum of an awkward problem, by SciPy and the formulas of docs/methods.md alone.

The method is Newton's, with a line search. An L1 penalty is smoothed by a logarithmic barrier that
shrinks to nothing (Kim, Koh, Lustig, Boyd and Gorinevsky, 2007).
"""

from dataclasses import replace
from typing import Any

import numpy as np
from awkward import BINARY, COUNTS, DELTA, GROUPS, POWER, QUANTILE, Floats, Problem
from scipy import linalg, optimize, sparse, stats
from scipy.special import expit, log_ndtr, xlogy

# The search ends when a step gains less than this, in units of the log-likelihood, and promised
# less than 100 times as much.
LEAST_GAIN = 1e-7
# Each barrier leaves the objective too high by at most twice its size for each coefficient.
BARRIERS = 10.0 ** -np.arange(0, 10)
# This share is added to the Hessian's diagonal, so that aliased terms leave it positive definite.
DAMPING = 1e-12
# A level that has lost its curvature is given enough to keep its step to about this.
MOST_LEVEL_STEP = 10
MOST_STEPS = 200
# The pinball loss is rounded off over each of these widths in turn.
ROUNDINGS = [1.0, 0.1, 0.01, 0.003]


def row_losses(
    problem: Problem, eta: Floats, caution: float, rounding: float
) -> tuple[Floats, Floats, Floats]:
    """Returns half of each row's deviance, and its first two derivatives by `eta`."""
    y = problem.target
    match problem.family:
        case "probit":
            z = (2 * y - 1) * eta
            hazard = np.exp(stats.norm.logpdf(z) - log_ndtr(z))
            return -log_ndtr(z), (1 - 2 * y) * hazard, np.clip(hazard * (z + hazard), 0, 1)
        case "cloglog":
            rate = np.exp(np.where(y > 0, np.clip(eta, -700, 6), eta))
            slope = rate / np.expm1(np.where(y > 0, rate, 1))
            loss = -np.log(-np.expm1(-np.where(y > 0, rate, 1))) + np.maximum(-700 - eta, 0)
            of_events = loss, -slope, np.maximum(slope * (slope + rate - 1), 0)
            loss, slope, curvature = (np.where(y > 0, it, rate) for it in of_events)
            return loss, slope, curvature
        case "negative-binomial":
            odds, total = eta - np.log(problem.theta), y + problem.theta
            loss = total * np.logaddexp(0, odds) - y * odds
            return loss, total * expit(odds) - y, total * expit(odds) * expit(-odds)
        case "quantile":
            size = np.hypot(eta - y, rounding) + 1e-300
            curvature = (caution + (1 - caution) * (rounding / size) ** 2) / (2 * size)
            tilt = 0.5 - QUANTILE
            return size / 2 + tilt * (eta - y), (eta - y) / (2 * size) + tilt, curvature
        case "gaussian":
            return (eta - y) ** 2 / 2, eta - y, np.ones_like(y)
        case "huber":
            # Outliers have no curvature. At a caution of 1 they get enough to make any step safe.
            size, slope = np.maximum(abs(eta - y), DELTA), np.clip(eta - y, -DELTA, DELTA)
            curvature = np.where(size == DELTA, 1, caution * DELTA / size)
            return slope * (eta - y - slope / 2), slope, curvature
        case "binomial" | "multinomial":
            return np.logaddexp(0, (1 - 2 * y) * eta), expit(eta) - y, expit(eta) * expit(-eta)
        case "poisson" | "quasipoisson":
            return xlogy(y, y) - y * eta - y + np.exp(eta), np.exp(eta) - y, np.exp(eta)
        case "gamma":
            ratio = y * np.exp(-eta)
            return eta - np.log(y) + ratio - 1, 1 - ratio, ratio
        case _:
            a, b = 1 - POWER, 2 - POWER
            of_y, of_mu = y * np.exp(a * np.where(y > 0, eta, 0)), np.exp(b * eta)
            return y**b / (a * b) - of_y / a + of_mu / b, of_mu - of_y, b * of_mu - a * of_y


def finite_rows(problem: Problem) -> Floats:
    """Returns 0 for the rows of separated levels, which the optimum fits exactly, and else 1."""
    ends = [0, 1] if problem.family in BINARY else [0] if problem.family in COUNTS else []
    kept = np.ones(len(problem.target))
    for end in ends if problem.l1 == problem.l2 == 0 else []:
        for codes in problem.levels.values():
            kept *= np.bincount(codes, problem.target != end)[codes] > 0
    return kept


class Objective:
    """Half the weighted deviance, plus the penalties times the total weight.

    The terms are the constant, the numbers about their medians, and every level of each column. The
    column with the most levels comes last.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.weight = problem, problem.weight * finite_rows(problem)
        self.rounding = 0.0
        numbers, rows = np.column_stack(list(problem.numbers.values())), len(problem.target)
        self.medians = np.median(numbers, axis=0)
        self.dense = np.c_[np.ones(rows), numbers - self.medians]
        self.names, blocks = ["(intercept)", *problem.numbers], []
        for name, codes in sorted(problem.levels.items(), key=lambda it: it[1].max()):
            seen, places = np.unique(codes, return_inverse=True)
            self.names += [f"{name}[k{code}]" for code in seen]
            blocks.append(sparse.csr_array((np.ones(rows), (np.arange(rows), places))))
        self.indicators, self.last = sparse.hstack(blocks, format="csr"), blocks[-1].shape[1]

        variances = np.diag(np.cov(self.dense[:, 1:].T, aweights=problem.weight, bias=True))
        scales = np.r_[0, np.sqrt(variances), np.ones(self.indicators.shape[1])]
        total = problem.weight.sum()
        self.l1, self.l2 = total * problem.l1 * scales, total * problem.l2 * scales**2

    def from_estimates(self, estimates: dict[str, float]) -> Floats:
        """Returns the coefficients of a model's summary, in which a reference level is absent."""
        assert estimates.keys() <= set(self.names), "the model has terms that the problem lacks"
        coef = np.array([estimates.get(name, 0.0) for name in self.names])
        coef[0] += coef[1 : self.dense.shape[1]] @ self.medians
        return coef

    def eta(self, coef: Floats) -> Floats:
        width = self.dense.shape[1]
        eta = self.dense @ coef[:width] + self.indicators @ coef[width:]
        return np.where(self.weight == 0, 0, eta)

    def losses(self, coef: Floats, caution: float = 0.0) -> list[Floats]:
        with np.errstate(over="ignore", invalid="ignore"):
            parts = row_losses(self.problem, self.eta(coef), caution, self.rounding)
            return [self.weight * it for it in parts]

    def value(self, coef: Floats, barrier: float = 0.0) -> float:
        size = barrier + np.hypot(barrier, self.l1 * coef)
        penalty = size - xlogy(barrier, size) + self.l2 * coef**2 / 2
        total = self.losses(coef)[0].sum() + penalty.sum()
        return np.inf if np.isnan(total) else float(total)

    def dispersion(self, coef: Floats) -> float:
        if self.problem.family in [*BINARY, "poisson", "negative-binomial"]:
            return 1.0
        return float(2 * self.losses(coef)[0].mean())

    def gain_by_theta(self, coef: Floats) -> float:
        """Returns what the negative binomial's log-likelihood would gain at its best θ."""
        y, mu, start = self.problem.target, np.exp(self.eta(coef)), np.log(self.problem.theta)

        def loss(at: float) -> float:
            return -self.weight @ stats.nbinom.logpmf(y, np.exp(at), 1 / (1 + mu * np.exp(-at)))

        return loss(start) - optimize.minimize_scalar(loss, bounds=(start - 1, start + 1)).fun

    def newton_step(self, coef: Floats, barrier: float, caution: float) -> tuple[Floats, float]:
        """Returns the step, and the gain that it promises."""
        _, slope, curvature = self.losses(coef, caution)
        root = np.hypot(barrier, self.l1 * coef)
        gradient = np.r_[self.dense.T @ slope, self.indicators.T @ slope]
        gradient += (self.l1**2 / (barrier + root) + self.l2) * coef
        ridge = self.l1**2 * barrier / (root * (barrier + root)) + self.l2
        ridge[self.dense.shape[1] :] += abs(gradient[self.dense.shape[1] :]) / MOST_LEVEL_STEP

        weighted = self.dense * curvature[:, None]
        cross = self.indicators.T @ weighted
        levels = self.indicators.T @ (self.indicators * curvature[:, None])
        gram = sparse.block_array([[self.dense.T @ weighted, cross.T], [cross, levels]]).tocsr()
        gram += sparse.diags_array(ridge + DAMPING * gram.diagonal() + 1e-100)

        # The last column's block is diagonal, so it is eliminated first.
        cut = len(coef) - self.last
        side, diagonal = gram[:cut, cut:], gram.diagonal()[cut:]
        rest = (gram[:cut, :cut] - (side / diagonal) @ side.T).toarray()
        wanted = gradient[:cut] - side @ (gradient[cut:] / diagonal)
        head = linalg.cho_solve(linalg.cho_factor(rest), wanted)
        uphill = np.r_[head, (gradient[cut:] - side.T @ head) / diagonal]
        return -uphill, float(gradient @ uphill / 2)

    def minimise(self) -> Floats:
        coef, caution = np.zeros(len(self.names)), 1.0
        barriers = list(BARRIERS) if self.problem.l1 > 0 else [1.0]
        roundings = ROUNDINGS if self.problem.family == "quantile" else [0.0]
        stages = [(barriers[0], it) for it in roundings]
        for barrier, self.rounding in stages + [(it, roundings[-1]) for it in barriers[1:]]:
            for _ in range(MOST_STEPS):
                step, promised = self.newton_step(coef, barrier, caution)
                length, gain = self.search(coef, step, barrier)
                coef += length * step
                caution = np.clip(caution * (0.3 if length >= 1 else 3), 1e-6, 1)
                if max(gain, promised / 100) < LEAST_GAIN * self.dispersion(coef):
                    break
            else:
                raise RuntimeError("the reference solver did not converge")
        self.rounding = 0.0
        return coef

    def search(self, coef: Floats, step: Floats, barrier: float) -> tuple[float, float]:
        """Returns the best power of 2 by which to multiply the step, and what that gains.

        Doubling carries the search past a far row, whose curvature makes every step short.
        """
        before, best = self.value(coef, barrier), self.value(coef + step, barrier)
        length, factor = 1.0, 2.0 if best < before else 0.5
        for _ in range(60):
            value = self.value(coef + factor * length * step, barrier)
            if best < before and value >= best:
                break
            length, best = factor * length, value
        return (length, before - best) if best < before else (0.0, 0.0)


def distance(problem: Problem, summary: dict[str, Any]) -> float:
    """Returns how far the model that has this summary is from the optimum, in standard errors.

    For a quantile it is the excess of the objective, in percent. It is negative if the model is the
    better of the two.
    """

    def estimates(**labels: str) -> dict[str, float]:
        listed = summary["coefficients"]
        return {it["name"]: it["estimate"] for it in listed if labels.items() <= it.items()}

    def of_fit(problem: Problem, estimates: dict[str, float]) -> float:
        objective = Objective(problem)
        best = objective.minimise()
        gap = objective.value(objective.from_estimates(estimates)) - objective.value(best)
        if problem.family == "quantile":
            return max(0, 100 * gap / objective.value(best))
        if problem.family == "negative-binomial":
            gap += objective.gain_by_theta(best)
        return float(np.sign(gap) * (2 * abs(gap) / objective.dispersion(best)) ** 0.5)

    match problem.family:
        case "groups":
            each = (of_fit(problem.of_group(it), estimates(group=str(it))) for it in range(GROUPS))
            return max(each, key=abs)
        case "multinomial":
            low, high = (estimates(**{"class": it}) for it in summary["classes"])
            return of_fit(problem, {name: it - low.get(name, 0) for name, it in high.items()})
        case _:
            return of_fit(replace(problem, theta=summary.get("theta", problem.theta)), estimates())
