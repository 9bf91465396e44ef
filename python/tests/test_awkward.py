"""A few of the awkward problems of benches/, against its independent solver."""

import sys
from pathlib import Path

import pytest

import streamfit

sys.path.insert(0, str(Path(__file__).parents[2] / "benches"))
import awkward
from reference import Objective


@pytest.mark.parametrize(("seed", "number"), [(1, 25), (0, 14), (0, 33), (0, 41), (0, 12)])
def test_the_default_fit_is_within_a_tenth_of_a_standard_error(seed, number):
    problem = awkward.problem(seed, number)
    options = {"tweedie": {"power": awkward.POWER}, "huber": {"delta": awkward.DELTA}}
    table = problem.table()
    model = streamfit.train(
        table,
        target="y",
        family=problem.family,
        l1=problem.l1,
        l2=problem.l2,
        max_levels=awkward.MOST_LEVELS,
        weight="w" if "w" in table.column_names else None,
        **options.get(problem.family, {}),
    )
    objective = Objective(problem)
    best = objective.minimise()
    gap = objective.value(objective.from_estimates(model.coefficients)) - objective.value(best)
    assert abs(2 * gap / objective.dispersion(best)) < 0.1**2
