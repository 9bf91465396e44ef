"""One table gives one model and one set of predictions, whichever library wrote it, and how."""

import unicodedata
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import streamfit

ROWS = 1500
ZONE = "America/New_York"
WORDS = ["NA", "null", "NaN", "", "007", "7", "a,b", 'say "hi"', "two\nlines", "Zürich", " pad "]
NUMBERS = "i8 + u32 + i64 + f32 + f64 + price + flag"
LEVELS = "word + C(code) + C(id) + C(maybe) + tier + flag:f64 + month(day) + hour(wall)"
LATE = "I(at >= '2026-07-01T00:00:00Z')"


def made(seed):
    rng = np.random.default_rng(seed)

    def column(values, kind=None):
        return pa.array(values, kind, mask=rng.random(ROWS) < 0.05)

    def pick(values):
        return [values[at] for at in rng.integers(len(values), size=ROWS)]

    seconds = 1767225600 + rng.integers(365 * 86400, size=ROWS)
    return pa.table(
        {
            "i8": column(rng.integers(-100, 100, ROWS), pa.int8()),
            "u32": column(rng.integers(2**32, size=ROWS), pa.uint32()),
            "i64": column(rng.integers(-(10**12), 10**12, ROWS)),
            "f32": column(rng.integers(-999, 999, ROWS) / 8, pa.float32()),
            "f64": column(rng.normal(size=ROWS)),
            "price": column([Decimal(int(it)) / 100 for it in rng.integers(10**6, size=ROWS)]),
            "flag": column(rng.random(ROWS) < 0.5),
            "maybe": column(rng.random(ROWS) < 0.5),
            "word": column(pick(WORDS)),
            "code": column(pick([3, 10, 200]), pa.int16()),
            "id": column(pick([Decimal(10**24 + it) for it in range(3)]), pa.decimal128(38)),
            "tier": column(pick(["gold", "silver"])).dictionary_encode(),
            "day": column((seconds // 86400).astype("i4"), pa.date32()),
            "wall": column(rng.permutation(seconds), pa.timestamp("s")),
            "at": column(rng.permutation(seconds), pa.timestamp("s", ZONE)),
            "y": rng.normal(size=ROWS),
        }
    )


def by_duckdb(table, path):
    with duckdb.connect() as connection:
        connection.execute("set TimeZone = 'Asia/Kolkata'")
        connection.register("rows", table)
        connection.execute(f"copy rows to '{path}'")


def in_pandas(table):
    # Without nullable types, a column of integers becomes floats, and one of booleans objects.
    return table.to_pandas()


WRITERS = {
    "pyarrow.parquet": pq.write_table,
    "pyarrow.arrow": pyarrow.feather.write_feather,
    "pyarrow.csv": pyarrow.csv.write_csv,
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "polars.csv": lambda table, path: pl.from_arrow(table).write_csv(path),
    "duckdb.parquet": by_duckdb,
    "duckdb.csv": by_duckdb,
    "pandas.parquet": lambda table, path: in_pandas(table).to_parquet(path),
    "pandas.arrow": lambda table, path: in_pandas(table).to_feather(path),
    "pandas.csv": lambda table, path: in_pandas(table).to_csv(path, index=False),
}


@pytest.fixture(scope="module", params=[0, 1])
def written(request, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("writers"), made(request.param)
    decomposed = [it and unicodedata.normalize("NFD", it) for it in table["word"].to_pylist()]
    other = table.set_column(table.schema.get_field_index("word"), "word", pa.array(decomposed))
    for at, (name, write) in enumerate(WRITERS.items()):
        write(other if at % 2 else table, str(folder / name))
    return folder, table


def least_squares(table, zone):
    """Returns NumPy's fitted values, with the hours of `at` in `zone`."""
    frame = table.to_pandas()
    numbers = frame[NUMBERS.split(" + ")].astype(float)
    late = frame["at"] >= pd.Timestamp("2026-07-01", tz="UTC")
    levels = frame[["word", "code", "id", "maybe", "tier"]].astype(object)
    levels = levels.assign(
        month=pd.to_datetime(frame.day).dt.month,
        wall=frame.wall.dt.hour,
        hour=frame["at"].dt.tz_convert(zone).dt.hour,
    )
    product = (numbers.flag * numbers.f64).to_frame("product")
    dense = pd.concat([numbers, product], axis=1)
    scaled = ((dense - dense.mean()) / dense.std()).fillna(0)
    columns = [scaled, dense.isna(), late, pd.get_dummies(levels.map(repr))]
    design = pd.concat(columns, axis=1).to_numpy(float)
    return design @ np.linalg.lstsq(design, frame.y, rcond=1e-10)[0]


@pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
@pytest.mark.parametrize("trained", WRITERS)
def test_a_model_trained_on_any_file_predicts_the_same_on_all(written, trained):
    folder, table = written
    formula = f"y ~ {NUMBERS} + {LEVELS} + hour(at) + {LATE}"
    model = streamfit.train(folder / trained, formula=formula, solver="newton", quiet=True)
    own = model.predict(folder / trained, quiet=True)
    # pandas writes an empty string as it does a null, so its CSV has lost those rows' level.
    is_kept = np.array([it != "" for it in table["word"].to_pylist()])
    for scored in WRITERS:
        rows = is_kept if "pandas.csv" in (trained, scored) else slice(None)
        assert model.predict(folder / scored, quiet=True)[rows] == pytest.approx(own[rows]), scored
    if trained != "pandas.csv":
        # CSV and DuckDB keep the instants, but not the zone.
        zone = "UTC" if trained.endswith(".csv") or trained.startswith("duckdb") else ZONE
        assert own == pytest.approx(least_squares(table, zone), abs=1e-7)


@pytest.mark.parametrize("write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc])
def test_an_unused_column_of_an_odd_type_costs_no_other_its_zone(tmp_path, write):
    times = pl.Series([0, 43200 * 10**6] * 2).cast(pl.Datetime("us", "UTC"))
    frame = pl.DataFrame({"t": times.dt.convert_time_zone(ZONE), "y": [1.0, 2, 3, 4]})
    big = pl.lit(1, pl.Int128)
    write(frame.select(big.alias("big"), pl.concat_list(big).alias("bigs"), "*"), tmp_path / "a")
    model = streamfit.train(tmp_path / "a", formula="y ~ 0 + hour(t)", quiet=True)
    assert set(model.coefficients) == {"hour(t)[7]", "hour(t)[19]"}


def test_a_polars_frame_of_many_chunks_is_not_copied():
    part = pl.DataFrame({"x": [1.0, 2, 3], "k": ["a", "b", "a"], "y": [2.0, 4, 6]})
    frame = pl.concat([part] * 50, rechunk=False)
    model = streamfit.train(frame, "y", solver="newton", quiet=True)
    assert model.coefficients["x"] == pytest.approx(2)
    assert frame.n_chunks("all") == [50] * 3
