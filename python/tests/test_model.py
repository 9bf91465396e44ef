import json
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamfit

ROOT = Path(__file__).resolve().parents[2]
HOUSES = ROOT / "fixtures/houses.parquet"
ENDLESS = {"tolerance": 0, "epochs": 10**9}


def command(*words):
    done = subprocess.run(
        ["streamfit", *map(str, words), "--json"], check=True, capture_output=True
    )
    return json.loads(done.stdout)


def table(rows=200_000, seed=0):
    random = np.random.default_rng(seed)
    x, level = random.normal(size=rows), random.integers(0, 3, rows)
    y = 1 + 2 * x + 3 * level + random.normal(size=rows)
    return pa.table({"x": x, "k": np.array(["a", "b", "c"])[level], "y": y})


def python(script, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, text=True
    )


def test_a_model_trained_on_files_has_the_commands_bytes(tmp_path):
    flags = ["--holdout", "0.2", "--l2", "0.01", "--exclude", "rooms,amenities", "--no-standardize"]
    report = command("train", HOUSES, "--target", "price", "--model", tmp_path / "a", *flags)
    options = {
        "holdout": 0.2,
        "l2": 0.01,
        "exclude": ["rooms", "amenities"],
        "no_standardize": True,
    }
    model = streamfit.train([HOUSES], target="price", model=tmp_path / "b", **options)
    pickle.loads(pickle.dumps(model)).save(tmp_path / "c")
    assert len({(tmp_path / name).read_bytes() for name in "abc"}) == 1
    assert model.report | {"seconds": 0} == report | {"seconds": 0}

    loaded = streamfit.load(tmp_path / "a")
    assert loaded.summary() == command("summary", tmp_path / "a")
    assert re.search(r"\narea +\d", repr(loaded.summary()))
    assert loaded.evaluate(HOUSES) == command("evaluate", HOUSES, "--model", tmp_path / "a")
    command("predict", HOUSES, "--model", tmp_path / "a", "--output", tmp_path / "out.parquet")
    assert (loaded.predict(HOUSES) == pq.read_table(tmp_path / "out.parquet")[0].to_numpy()).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda it: it,
        lambda it: it.slice(0).combine_chunks().to_batches()[0],
        lambda it: it.to_reader(777),
        lambda it: it.to_pandas().set_index(np.arange(len(it))[::-1].copy()),
        lambda it: it.to_pandas().astype({"k": "category"}),
        lambda it: it.to_pandas().astype({"k": object}),
        pl.DataFrame,
        lambda it: pl.DataFrame(it).cast({"k": pl.Categorical}),
        lambda it: pl.LazyFrame(it).collect_batches(),
        duckdb.from_arrow,
    ],
)
def test_every_kind_of_table_gives_numpys_least_squares(convert):
    rows = table()
    x, k, y = (column.to_numpy() for column in rows.columns)
    design = np.column_stack([np.ones_like(x), x, k == "b", k == "c"])
    exact = np.linalg.lstsq(design, y, rcond=None)[0]
    model = streamfit.train(convert(rows), "y", tolerance=0, epochs=2)
    assert model.report["epochs"] == 2
    assert list(model.coefficients) == ["(intercept)", "x", "k[b]", "k[c]"]
    np.testing.assert_allclose(list(model.coefficients.values()), exact, rtol=1e-9)
    np.testing.assert_allclose(model.predict(convert(rows)), design @ exact, atol=1e-8)


def test_names_may_hold_commas_and_dashes_and_need_not_be_text():
    frame = pd.DataFrame({"a,b": [1.0, 2, 4, 8], "--c": [1.0, 0, 0, 1], 7: [3.0, 4, 8, 17]})
    model = streamfit.train(frame, "7", features=["a,b", "--c"], where='"a,b" > 0')
    assert model.coefficients == pytest.approx({"(intercept)": 0, "a,b": 2, "--c": 1})


@pytest.mark.parametrize(
    "odd",
    [
        pd.Series(["a", 1, None]),
        pd.Series([1, 2**70, 3]),
        pd.Series([1, 0, 0], dtype="Sparse[int]"),
        pd.Series(["a", 1, 1], dtype="category"),
        pd.Series(["\ud800", "a", "b"], dtype=object),
        pl.Series([1, 2, 3], dtype=pl.Int128),
        pl.Series([[1], [2], [3]], dtype=pl.List(pl.Int128)),
    ],
)
def test_a_column_that_arrow_cannot_hold_is_an_error_only_if_it_is_used(odd):
    library = pd if isinstance(odd, pd.Series) else pl
    frame = library.DataFrame({"x": [1.0, 2, 4], "odd": odd, "y": [3.0, 5, 9]})
    assert streamfit.train(frame, "y", exclude=["odd"]).predict(frame) == pytest.approx([3, 5, 9])
    for options in [{"target": "y"}, {"target": "odd"}, {"formula": "y ~ log(odd)"}]:
        with pytest.raises(streamfit.DataError, match="Arrow|Polars") as caught:
            streamfit.train(frame, **options)
        assert caught.value.column == "odd"


@pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
def test_a_column_with_no_values_is_missing_whatever_its_type():
    model = streamfit.train(table(1000), "y")
    wanted = model.predict(pa.table({"x": [1.0], "k": pa.nulls(1, pa.string())}))
    assert model.predict(pd.DataFrame({"x": [1.0], "k": [np.nan]})) == wanted
    assert model.predict(pl.DataFrame({"x": [1.0], "k": [None]})) == wanted


def test_intervals_are_levels_and_periods_are_times():
    frame = pd.DataFrame(
        {
            "band": pd.cut([1, 1, 7, 7], [0, 5, 9]),
            "when": pd.PeriodIndex(["2020-01", "2020-02"] * 2, freq="M"),
            "y": [1.0, 3, 11, 13],
        }
    )
    assert streamfit.train(frame, formula="y ~ band + month(when)").coefficients == pytest.approx(
        {"(intercept)": 1, "band[(5, 9]]": 10, "month(when)[2]": 2}
    )


def test_a_null_does_not_rename_intervals():
    bands = pd.arrays.IntervalArray.from_tuples
    model = streamfit.train(pd.DataFrame({"band": bands([(0, 1), (1, 2)]), "y": [1.0, 9]}), "y")
    with pytest.warns(streamfit.StreamfitWarning):
        predicted = model.predict(pd.DataFrame({"band": bands([(0, 1), (1, 2), None])}))
    assert predicted[:2] == pytest.approx([1, 9])


@pytest.mark.parametrize("empty", [[], [None], {"a": None}])
def test_a_nested_polars_column_with_no_values_can_be_left_out(empty):
    frame = pl.DataFrame({"x": [1.0, 2, 4], "odd": [empty] * 3, "y": [3.0, 5, 9]})
    assert streamfit.train(frame, "y", features=["x"]).predict(frame) == pytest.approx([3, 5, 9])


@pytest.mark.parametrize("option", [{"exclude": 3}, {"max_time": float("inf")}])
def test_a_value_of_the_wrong_kind_names_its_option(option):
    with pytest.raises(streamfit.OptionsError, match=f"{next(iter(option))} must be"):
        streamfit.train(table(10), "y", **option)


def test_a_whole_float_serves_as_a_count():
    assert streamfit.train(table(1000), "y", epochs=1.0, memory_limit=1e9).report["epochs"] == 1


def test_errors_have_types_and_places(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3], "w": [1, -1, 1], "y": [1.0, 2, 4]})
    with pytest.raises(streamfit.DataError, match="weights must be") as caught:
        streamfit.train(frame, "y", weight="w")
    assert (caught.value.row, caught.value.column) == (2, "w")
    for kind, words, options in [
        (streamfit.OptionsError, "did you mean 'epochs'", {"epoch": 3}),
        (streamfit.OptionsError, "possible values: sgd", {"solver": "adam"}),
        (streamfit.OptionsError, "True or False", {"no_intercept": "False"}),
        (streamfit.OptionsError, "a column's name", {"weight": frame["w"]}),
        (streamfit.OptionsError, "give holdout", {"validate": 0.2}),
        (streamfit.OptionsError, "give --model", {"max_time": 5}),
        (streamfit.FileError, "folder does not exist", {"model": tmp_path / "absent/m"}),
        (streamfit.LimitError, "memory limit", {"memory_limit": 1000}),
        (streamfit.DivergedError, "learning-rate", {"solver": "gd", "learning_rate": 1e6}),
        (streamfit.RejectedError, "did not converge", {"tolerance": 0}),
        (streamfit.StoppedError, "max-time", {"max_time": 0, "model": tmp_path / "m"}),
    ]:
        with pytest.raises(kind, match=words):
            streamfit.train(frame, "y", quiet=True, **options)
    with pytest.raises(streamfit.ModelError):
        streamfit.load(HOUSES)
    for data, words in [
        (np.eye(3), "not ndarray"),
        (frame["y"], "to_frame"),
        (pl.LazyFrame(frame), "collect_batches"),
    ]:
        with pytest.raises(TypeError, match=words):
            streamfit.train(data, "y")


def test_progress_goes_to_stderr_and_warnings_to_python(capsys):
    model = streamfit.train(table(1000), "y")
    assert "epoch 1: loss" in capsys.readouterr().err
    with pytest.warns(streamfit.StreamfitWarning, match="1 row with an unseen level") as caught:
        model.predict(pa.table({"x": [0.0], "k": ["new"]}))
    assert caught[0].filename == __file__
    streamfit.train(table(1000), "y", quiet=True)
    assert capsys.readouterr().err == ""


def test_a_resumed_run_gives_the_model_of_the_rows_that_it_is_given_now(tmp_path):
    rows = table()
    y = rows["y"].to_numpy().copy()
    y[::1000] += 100
    for later in [table(), rows.set_column(2, "y", [y])]:
        with pytest.raises(streamfit.StoppedError):
            streamfit.train(rows, "y", model=tmp_path / "m", max_time=0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warnings.warn", lambda *_, **__: None)
            resumed = streamfit.train(later, "y", model=tmp_path / "m")
        assert resumed.report["resumed"]
        assert resumed.coefficients == pytest.approx(streamfit.train(later, "y").coefficients)


def test_other_threads_run_while_it_trains(tmp_path):
    def train():
        with pytest.raises(streamfit.StoppedError):
            streamfit.train(
                HOUSES,
                "price",
                checkpoint=tmp_path / "c",
                max_time=2,
                checkpoint_every=0.1,
                quiet=True,
                **ENDLESS,
            )

    thread = threading.Thread(target=train)
    thread.start()
    while thread.is_alive() and not (tmp_path / "c").exists():
        time.sleep(0.01)
    assert (tmp_path / "c.lock").exists()
    thread.join()


def test_ctrl_c_stops_it_with_a_checkpoint(tmp_path):
    script = f"""
import signal, sys, streamfit
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    streamfit.train(sys.argv[1], "price", model=sys.argv[2], quiet=True, **{ENDLESS})
except KeyboardInterrupt:
    print("interrupted")
"""
    with python(script, HOUSES, tmp_path / "m") as child:
        while child.poll() is None and not (tmp_path / "m.lock").exists():
            time.sleep(0.01)
        time.sleep(1)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "interrupted\n"
    assert [path.name for path in tmp_path.iterdir()] == ["m.checkpoint"]


@pytest.mark.parametrize(
    "data",
    [
        "pd.DataFrame(dict(zip('abcdefghiy', random.normal(size=(10, 4_000_000)))), copy=False)",
        "pd.DataFrame(random.normal(size=(4_000_000, 10)), columns=[*'abcdefghiy'], copy=False)",
        "pa.RecordBatchReader.from_batches(batch().schema, (batch() for _ in range(400)))",
    ],
)
def test_320_mb_of_rows_add_less_than_the_memory_limit(data):
    script = f"""
import resource, sys, numpy as np, pandas as pd, pyarrow as pa, streamfit
random = np.random.default_rng(0)
batch = lambda: pa.record_batch(dict(zip("abcdefghiy", random.normal(size=(10, 10_000)))))
peak = lambda: resource.getrusage(0).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
data = {data}
before = peak()
model = streamfit.train(data, "y", memory_limit="128MiB", quiet=True)
print(model.report["rows_used"], peak() - before)
"""
    rows, added = map(int, python(script).communicate()[0].split())
    assert rows == 4_000_000
    assert added < 128


def test_long_strings_are_not_copied_to_be_fingerprinted(tmp_path):
    script = """
import resource, sys, pyarrow as pa, streamfit
notes = pa.concat_arrays([pa.array(["n" * 1000] * 1000, pa.string_view()) for _ in range(300)])
data = pa.table({"note": notes, "x": range(300_000), "y": [0, 1, 5] * 100_000})
peak = lambda: resource.getrusage(0).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
before = peak()
streamfit.train(data, "y", exclude=["note"], model=sys.argv[1], memory_limit="128MiB", quiet=True)
print(peak() - before)
"""
    assert int(python(script, tmp_path / "m").communicate()[0]) < 128


def test_the_covariance_and_the_intervals_are_those_of_the_normal_equations():
    houses = pd.read_parquet(HOUSES)
    model = streamfit.train(houses, formula="price ~ area + rooms", std_errors="classical")
    x, y = np.column_stack([np.ones(len(houses)), houses[["area", "rooms"]]]), houses["price"]
    variance = np.linalg.lstsq(x, y)[1][0] / (len(y) - 3)
    covariance = variance * np.linalg.inv(x.T @ x)
    np.testing.assert_allclose(model.covariance(), covariance, rtol=1e-8)
    # With 1,997 degrees of freedom, t is within 0.1% of the normal's 1.96.
    reach = 1.961 * np.sqrt(np.einsum("ij,jk,ik->i", x, covariance, x))
    middle, lower, upper = model.predict(houses, interval="confidence").T
    np.testing.assert_allclose([middle - lower, upper - middle], [reach, reach], rtol=1e-3)
    groups = model.evaluate(houses, by="district")["groups"]
    totals = houses.groupby("district")["price"].sum().to_dict()
    assert {it["value"]: it["actual"] for it in groups} == pytest.approx(totals)
