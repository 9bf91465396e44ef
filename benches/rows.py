"""Time `predict_row` on the flights model beside `json.dumps` of the same rows.

python benches/rows.py
"""

import json
import timeit
from collections.abc import Callable
from typing import Any

import pyarrow.parquet as pq
from bench import table
from measure import ROOT

import streamfit

FLIGHTS = ROOT / "fixtures/flights.parquet"


def main() -> None:
    model = streamfit.train(FLIGHTS, "arr_delay", exclude=["tailnum"], quiet=True)
    # JSON has no times, and the model does not use this one.
    rows = pq.read_table(FLIGHTS).drop_columns("time_hour").to_pylist()

    def microseconds(call: Callable[[Any], object]) -> float:
        return 1e6 * min(timeit.repeat(lambda: list(map(call, rows)), number=1)) / len(rows)

    ours, dumps = microseconds(model.predict_row), microseconds(json.dumps)
    figures = [f"{ours:.2f} µs", f"{dumps:.2f} µs", f"{ours / dumps:.2f}"]
    table("One row", ["`predict_row`", "`json.dumps`", "Ratio"], [figures])


if __name__ == "__main__":
    main()
