"""A few of the awkward problems of benches/, against its independent solver."""

import sys
from pathlib import Path

import pytest

import streamfit

sys.path.insert(0, str(Path(__file__).parents[2] / "benches"))
import awkward
from reference import distance

FIRST = [(1, 25), (0, 14), (0, 33), (0, 41), (0, 12)]
SECOND = [0, 8, 9, 3, 4, 19, 13]


@pytest.mark.parametrize(
    ("seed", "number", "families"),
    [(*it, awkward.FAMILIES) for it in FIRST] + [(0, it, awkward.MORE_FAMILIES) for it in SECOND],
)
def test_the_default_fit_is_within_a_tenth_of_a_standard_error(seed, number, families):
    problem = awkward.problem(seed, number, families)
    model = streamfit.train(problem.table(), **problem.options())
    assert abs(distance(problem, model.summary())) < 0.1
