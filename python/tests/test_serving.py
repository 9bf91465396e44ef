"""Single rows of every kind of value, rating tables, diffs, and the keywords."""

import datetime
import decimal
import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import streamfit
from streamfit import _options

pytestmark = pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"


@pytest.mark.parametrize("more", [{}, {"missing": "drop"}, {"family": "multinomial"}])
def test_rows_of_words_tags_and_embeddings(more):
    def table(seed, words):
        random = np.random.default_rng(seed)

        def some(make):
            return [None if random.random() < 0.05 else make() for _ in range(1500)]

        columns = {
            "note": some(lambda: ", ".join(random.choice(words, 3))),
            "tags": some(lambda: list(random.choice([*words, None], random.integers(3)))),
            "vector": some(lambda: list(random.normal(size=4))),
            "id": some(lambda: f"id{random.integers(60 * len(words))}"),
        }
        y = [sum(map(ord, str(it)[:9])) % 3 for it in columns["note"]]
        return pa.table(columns | {"y": y})

    words = ["Red", "green", "BLUE", "é"]
    model = streamfit.train(table(1, words), "y", text=["note"], max_levels=50, quiet=True, **more)
    new = table(2, [*words, "unseen"])
    if model.classes:
        found = [model.predict_proba_row(it) for it in new.to_pylist()]
        np.testing.assert_allclose(found, model.predict_proba(new), rtol=1e-9)
    else:
        found = [model.predict_row(it) for it in new.to_pylist()]
        np.testing.assert_allclose(found, model.predict(new), rtol=1e-9)


def test_rows_of_a_hashed_model_of_format_version_1():
    model = streamfit.load(FIXTURES / "model-v1-hashed.json")
    flights = pd.read_parquet(FIXTURES / "flights.parquet")[:2000]
    found = [model.predict_row(row) for _, row in flights.iterrows()]
    np.testing.assert_allclose(found, model.predict(flights), rtol=1e-9)


def test_a_value_may_come_from_any_library():
    model = streamfit.train(
        FIXTURES / "policies.parquet",
        formula="repair ~ value + C(quotes) + month(sold)",
        quiet=True,
    )
    time = datetime.datetime(2025, 7, 1, 12)
    plain = model.predict_row({"value": 2.5, "quotes": 3, "sold": time, "other": object()})
    for row in [
        (np.float32(2.5), np.int8(3), np.datetime64(time, "ns")),
        (decimal.Decimal("2.50"), 3.0, pd.Timestamp(time)),
        (pa.scalar(2.5), "03", time.isoformat()),
    ]:
        assert model.predict_row(dict(zip(["value", "quotes", "sold"], row))) == plain
    nulls = model.predict_row({"value": None, "quotes": None, "sold": None})
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_row({"value": np.nan, "quotes": pd.NA, "sold": pd.NaT}) == nulls
    for bad, problem in [("x", "must be a number"), (np.inf, "at most"), (b"1", "is a bytes")]:
        with pytest.raises(streamfit.DataError, match=f'"value" .*{problem}'):
            model.predict_row({"value": bad, "quotes": 3, "sold": time})
    with pytest.raises(streamfit.DataError, match='"sold" is not in the row'):
        model.predict_row({"value": 1, "quotes": 3})


def test_a_rating_table_has_the_reference_and_the_fall_backs(tmp_path):
    rows = pa.table({"k": ["=a", "=a", "=a", "b"], "y": [1, 2, 3, 8]})
    model = streamfit.train(rows, "y", family="poisson", solver="newton", quiet=True)
    table = model.table()
    assert table["level"].to_pylist() == [None, "=a", "b", "(missing)", "(unseen)"]
    np.testing.assert_allclose(table["relativity"], [2, 1, 4, 4**0.25, 4**0.25], rtol=1e-6)
    assert table["weight"].to_pylist() == [4, 3, 1, 0, 0]
    model.export("table", tmp_path / "t.csv")
    written = pyarrow.csv.read_csv(tmp_path / "t.csv")
    assert written["estimate"] == table["estimate"] and written["level"][1].as_py() == "'=a"
    (tmp_path / "data.csv").write_text("k,y\na,1\n")
    with pytest.raises(streamfit.FileError, match="not a rating table"):
        model.export("table", tmp_path / "data.csv")


def test_a_rating_table_tells_a_missing_number_from_a_missing_level():
    rows = pa.table({"x": [1, 2, 1, 2, None], "k": ["a", "a", None, None, "a"]})
    rows = rows.append_column("y", [[2, 4, 3, 6, 7]])
    table = streamfit.train(rows, formula="y ~ 0 + x:k", solver="newton", quiet=True).table()
    found = dict(zip(table["level"].to_pylist(), table["estimate"].to_pylist()))
    assert found == pytest.approx({"a": 2, "(missing)": 3, "(missing number)": 7, "(unseen)": 2.5})


def test_a_diff_and_a_summary_show_as_tables_in_which_names_stay_text():
    old, new = (
        streamfit.train(pa.table({"<b>": [0.0, 1, 2], "y": [0, it, 2 * it]}), "y", quiet=True)
        for it in (1.0, 3.0)
    )
    assert old.diff(new)["coefficients"][0]["change"] == pytest.approx(2)
    for shown in old.summary(), old.diff(new):
        assert "<td>&lt;b&gt;</td>" in shown._repr_html_() and "<b>" in repr(shown)


@pytest.mark.parametrize(
    ("command", "keywords", "positional"),
    [
        ("train", _options.TrainOptions, {"target", "config"}),
        ("predict", _options.PredictOptions, {"model", "output", "keep"}),
        ("evaluate", _options.EvaluateOptions, {"model"}),
        (
            "export",
            _options.ExportOptions,
            {"format", "output", "quiet", "s3_instance_credentials"},
        ),
    ],
)
def test_the_keywords_are_the_commands_flags(command, keywords, positional):
    text = subprocess.check_output(["streamfit", command, "--help"], text=True)
    flags = {it.replace("-", "_") for it in re.findall(r"(?m)^ {2}(?:-\w, | {4})--([\w-]+)", text)}
    assert flags - {"help", "json"} - positional == set(keywords.__annotations__)
