"""Single rows, ONNX, and SQL in each engine all give what `predict` gives."""

import datetime
import os
import sqlite3
import subprocess
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import onnx
import onnxruntime
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import streamfit

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures"
NASTY = 'it\'s "x"; -- ${env:HOME} */ <script>'
LEVELS = [
    "${env:HOME}",
    "o'clock",
    'say "a"',
    "--",
    "<script>",
    "'); DROP TABLE t; --",
    "a\\",
    "é\n",
]


def rows(seed, is_new):
    """New rows have unseen levels, and nulls in columns that had none."""
    random, count = np.random.default_rng(seed), 3000

    def column(values, gaps, kind=None):
        return pa.array(values, kind, mask=random.random(count) < gaps)

    late = 0.1 * is_new
    a = random.normal(size=count)
    seconds = random.integers(0, 4_000_000_000, count) - 1_000_000_000
    return pa.table(
        {
            "a": column(np.where(random.random(count) < 0.05, np.nan, a), 0.1),
            "b": column(random.gamma(2, size=count), late, pa.float64()),
            NASTY: column(random.choice(LEVELS + ["unseen"] * is_new, count), 0.1),
            "k": column(random.choice(["p", "q"] + ["r"] * is_new, count), late),
            "n": column(random.integers(-1, 3 + is_new, count), late),
            "id": column(2**60 + random.integers(0, 3 + is_new, count), late),
            "f": column(random.choice(np.float32([0.1, 0.25, 7]), count), late),
            "big": column(np.resize(np.float32([3, 123456792]), count), 0),
            "flag": column(random.random(count) < 0.5, late),
            "t": column(seconds, late, pa.timestamp("s")),
            "utc": column(seconds, late, pa.timestamp("s", "UTC")),
            "day": column((seconds // 86_400).astype(np.int32), late, pa.date32()),
            "e": random.uniform(0.5, 2, count),
            "y": random.poisson(np.exp(0.3 * a)),
        }
    )


def in_duckdb(sql, path):
    database = duckdb.connect()
    database.execute("SET TimeZone = 'Asia/Kathmandu'")
    return database.execute(f"SELECT {sql} FROM '{path}'").fetchall()


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_sqlite(sql, path):
    table, database = pq.read_table(path).flatten(), sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({', '.join(map(quoted, table.column_names))})")
    values = (
        [str(it) if isinstance(it, datetime.date) else it for it in row.values()]
        for row in table.to_pylist()
    )
    database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * table.num_columns)})", values)
    return database.execute(f"SELECT {sql} FROM t").fetchall()


def in_postgres(sql, path):
    def column(field):
        kinds = {"double": "float8", "float": "real", "int64": "bigint", "string": "text"}
        kinds |= {"bool": "boolean", "date32[day]": "date", "int32": "integer"}
        time = "timestamptz" if getattr(field.type, "tz", None) else "timestamp"
        return f"{quoted(field.name)} {kinds.get(str(field.type), time)}"

    table = pq.read_table(path)
    with psycopg.connect(os.environ["STREAMFIT_TEST_POSTGRES"]) as database:
        database.execute("SET TimeZone = 'Asia/Kathmandu'; SET jit = off")
        database.execute(f"CREATE TEMP TABLE t ({', '.join(map(column, table.schema))})")
        with database.cursor().copy("COPY t FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
        return database.execute(f"SELECT {sql} FROM t").fetchall()


def in_onnx(model, path):
    onnx.checker.check_model(model, full_check=True)
    table, session = pq.read_table(path).flatten(), onnxruntime.InferenceSession(model)

    def column(it):
        if it.type == "tensor(string)":
            return table[it.name].fill_null("").to_numpy()
        return table[it.name].cast(pa.float64()).to_numpy()

    return session.run(None, {it.name: column(it) for it in session.get_inputs()})[0]


def by_rows(model, path):
    rows = pq.read_table(path).to_pylist()
    if not model.classes:
        return [model.predict_row(it) for it in rows]
    nulls = [None] * len(model.classes)
    return [[model.predict_row(it), *(model.predict_proba_row(it) or nulls)] for it in rows]


@pytest.fixture(params=["rows", "onnx", "portable", "duckdb", "sqlite", "postgres", "spark"])
def way(request):
    if request.param == "postgres" and "STREAMFIT_TEST_POSTGRES" not in os.environ:
        pytest.skip("needs .ci/postgres")
    return request.param


@pytest.fixture
def check(tmp_path, way, request):
    def in_spark(sql, path):
        spark = request.getfixturevalue("spark")
        spark.read.parquet(str(path)).createOrReplaceTempView("t")
        return spark.sql(f"SELECT {sql} FROM t").collect()

    def command(*words):
        done = subprocess.run(
            ["streamfit", *words, "-q"], cwd=tmp_path, capture_output=True, check=False
        )
        return done.stderr.decode() if done.returncode else ""

    def check(flags, train=None, new=None, atol=1e-12, no_onnx=None, model=None, rate=()):
        """`no_onnx` is how ONNX must refuse the model."""
        path = tmp_path / "new.parquet"
        pq.write_table(train or rows(1, False), tmp_path / "train.parquet")
        pq.write_table(new or rows(2, True), path)
        if model is None:
            model = "m.json"
            assert not command("train", "train.parquet", *flags, "--model", model)
        assert not command("predict", path, "--model", model, "--output", "out.parquet", *rate)
        out = pq.read_table(tmp_path / "out.parquet")
        predicted = np.array([it.to_numpy() for it in out], float).T
        export = ["export", model, "--output", "exported", *rate]
        if way == "rows":
            loaded = streamfit.load(tmp_path / model)
            if rate:
                loaded.predict_row = partial(loaded.predict_row, rate=True)
            found = [by_rows(loaded, path)]
        elif way == "onnx":
            refusal = command(*export, "--format", "onnx")
            assert (no_onnx in refusal) if no_onnx else not refusal
            found = [] if no_onnx else [in_onnx((tmp_path / "exported").read_bytes(), path)]
            predicted = predicted[:, out.num_columns > 1 :]
        else:
            assert not command(*export, *["--dialect", way] * (way != "portable"))
            engines = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres}
            chosen = [in_duckdb, in_sqlite] if way == "portable" else [engines.get(way, in_spark)]
            found = [it((tmp_path / "exported").read_bytes().decode(), path) for it in chosen]
        for it in found:
            own = np.array(it, float).reshape(predicted.shape)
            np.testing.assert_allclose(own, predicted, rtol=1e-9, atol=atol)

    return check


@pytest.mark.parametrize(
    "flags",
    [
        "--target|y|--categorical|n,f,big,flag|--exclude|id",
        "--formula|y ~ a + C(id)",
        "--formula|y ~ b + (a OR k) + (1 OR n:k)",
        "--formula|y ~ a OR k + n^flag|--family|poisson",
        "--target|y|--exclude|id,big|--missing|drop|--l2|0.01|--no-intercept",
        "--target|y|--exclude|id,big|--family|poisson|--exposure|e",
        f"--formula|I(y > 1) ~ a * k + `{NASTY}` * k + b:a + b:C(n)|--family|binomial|--offset|e",
        f"--formula|y ~ a:k + `{NASTY}`:k|--missing|drop",
        "--formula|y ~ log(b) + log2(b + 1) + log10(e) + log1p(b^2) + sqrt(abs(a)) + exp(-a / 2)",
        "--formula|y ~ I(a > 0 & !flag) + I(k == 'p' OR b < 1) + C(a >= b) + I(n / 2 - -b)",
        "--formula|y ~ month(t) + weekday(day) + hour(t) + I(day > '2001-02-03')",
    ],
)
def test_each_kind_of_term(check, flags):
    flags = [it.replace("OR", "|") for it in flags.split("|")]
    refusal = "too long" if "C(id)" in flags[1] else "dates or times" * ("month" in flags[1])
    check(flags, no_onnx=refusal)


@pytest.mark.parametrize("flags", ["state,city,zip", "zip,city,state --missing drop"])
def test_unseen_levels_of_nested_columns(check, flags):
    zips = np.arange(3000) % 60
    levels = {"state": zips // 20, "city": zips // 4, "zip": zips}
    train = pa.table({name: it.astype(str) for name, it in levels.items()} | {"y": zips**2.0})
    new = {"state": ["1", "1", "1", "new"], "city": ["6", "6", "new", None]}
    new = pa.table(new | {"zip": ["new", None, "new", "new"]})
    flags = ["--target", "y", "--features", *flags.split()]
    check(flags, train, new)


@pytest.mark.parametrize(
    "terms",
    [
        "hour(utc, tz='+05:30') + weekday(t, tz='America/Lima') + month(utc) + hour(paris)",
        "weekday(day, tz='America/Lima') + month(day, tz='Asia/Tokyo') + I(utc < '2021-03-28')",
        "I(paris >= '2021-10-31 02:30') + I(paris < '2021-03-28T09:00:00+05:30') + I(day < t)",
        "I(day >= '2021-03-28 06:00') + I(t > '2021-03-28 01:00:00.5-03:00') + I(day <= paris)",
        "I(t < paris) + I(utc > paris) + month(paris)",
    ],
)
def test_zones_and_offsets_around_the_changes_of_the_clocks(check, terms):
    def times(seed):
        random = np.random.default_rng(seed)
        changes = random.choice([1_616_893_200, 1_635_642_000, 1_609_459_200], 400)
        near = [changes + 1800 * random.integers(-60, 60, 400) // it for it in (1, 1, 8, 8)]
        kinds = {"utc": "UTC", "t": None, "paris": "Europe/Paris"}
        columns = {
            name: pa.array(1000 * it, pa.timestamp("ms", zone), mask=random.random(400) < 0.05)
            for (name, zone), it in zip(kinds.items(), near[1:])
        }
        day = pa.array((near[0] // 86_400).astype(np.int32), pa.date32())
        return pa.table(columns | {"day": day, "y": random.normal(size=400)})

    check(["--formula", f"y ~ {terms}"], times(1), times(2), no_onnx="dates or times")


def test_text_is_compared_by_its_bytes_whatever_it_spells(check):
    words = np.random.default_rng(0).choice(["Nan", "nan", "NaN", "a", "B", "é"], (2, 200))
    table = pa.table({"p": words[0], "q": words[1], "y": np.arange(200.0) % 7})
    check(["--formula", "y ~ I(p == q) + I(p < q) + I(p > 'Z')"], table, table, no_onnx="orders")


@pytest.mark.parametrize("terms", ["p", "I(p == q)", "I(p < 'f')"])
def test_engines_that_compose_text_match_any_spelling(check, way, terms):
    if way not in ("rows", "duckdb", "postgres"):
        pytest.skip("the export is refused")
    # The first is the sign for kelvins, which composes to the letter.
    words = np.random.default_rng(0).choice(["\u212a", "K", "e\u0301", "é", "C"], (2, 200))
    table = pa.table({"p": words[0], "q": words[1], "y": np.arange(200.0) % 7})
    check(["--formula", f"y ~ {terms}"], table, table)


def test_fields_of_structs_and_names_with_dots(check, way):
    if way == "postgres":
        pytest.skip("the test's table has no structs")
    own = [{"x": float(it % 5), "k": "ab"[it % 2]} if it % 7 else None for it in range(50)]
    table = pa.table({"s": own, "v.w": np.arange(50.0) % 3, "y": np.arange(50.0) % 11})
    if way == "portable":
        table = table.flatten()
    check(["--target", "y"], table, table)


@pytest.mark.parametrize("family", ["binomial", "binomial --link cloglog", "multinomial"])
def test_a_far_row_has_a_probability_of_0_or_1(check, family):
    flags = ["--formula", "I(y > 1) ~ a", "--family", *family.split()]
    check(flags, new=pa.table({"a": [-1e6, -3000, 3000, 1e6]}))


def test_a_rate_needs_no_exposure(check):
    flags = ["--formula", "y ~ a + k", "--family", "poisson", "--exposure", "e"]
    check(flags, new=rows(2, True).drop_columns("e"), rate=["--rate"])


def test_a_model_of_format_version_1(check):
    check([], new=pq.read_table(FIXTURES / "houses.parquet"), model=FIXTURES / "model-v1.json")


@pytest.mark.parametrize("dialect", [None, "sqlite"])
@pytest.mark.parametrize("name", ["area", "面積"])
def test_sqlite_fails_on_an_absent_column(tmp_path, dialect, name):
    table = pa.table({name: [1.0, 2, 4], "y": [1.0, 2, 3]})
    streamfit.train(table, "y", quiet=True).export("sql", tmp_path / "m.sql", dialect=dialect)
    pq.write_table(table.drop_columns(name), tmp_path / "new.parquet")
    with pytest.raises(sqlite3.OperationalError):
        in_sqlite((tmp_path / "m.sql").read_text(), tmp_path / "new.parquet")


def test_sql_refuses_columns_that_differ_only_in_letter_case(tmp_path):
    table = pa.table({"x": [1.0, 2, 4, 5], "X": [0.0, 3, 1, 1], "y": [1.0, 2, 3, 5]})
    with pytest.raises(streamfit.ModelError, match='"X" differs'):
        streamfit.train(table, "y", quiet=True).export("sql", tmp_path / "m.sql")


def test_onnx_refuses_the_empty_string_as_a_level(tmp_path):
    model = streamfit.train(pa.table({"k": ["", "a", "a"], "y": [1.0, 2, 3]}), "y", quiet=True)
    with pytest.raises(streamfit.ModelError, match='"k" has the empty string'):
        model.export("onnx", tmp_path / "m.onnx")


def test_more_columns_and_levels_than_an_expression_may_be_deep(check):
    random = np.random.default_rng(3)
    numbers = {f"x{at}": random.normal(size=2000).astype("f4") for at in range(1100)}
    table = pa.table(numbers | {"k": [f"l{row % 1000}" for row in range(2000)]})
    flags = ["--target", "x0", "--l2", "1", "--epochs", "1"]
    check(flags, table, table.slice(0, 50))


def test_text_is_trimmed_and_composed_as_predict_has_it(check, tmp_path):
    (tmp_path / "a.csv").write_text("k,p,y\n" + "é, a,1\nb,c ,2\né,c,4\nb,a,8\n" * 2, "utf-8")
    train = pa.table({"k": ["é", "b"], "p": ["a", "c"], "y": [0, 0]})
    new = pa.table({"k": ["e\u0301", "b", "é"], "p": ["a\t", "\u00a0c", " a"]})
    flags = ["a.csv", "--formula", "y ~ p + I(k != 'é') + I(p == 'a'):k"]
    check(flags, train, new, no_onnx="spaces around")


@pytest.mark.parametrize(
    "flags",
    [
        ["--formula", "I(y > 1) ~ a + b + k", "--family", "binomial", "--link", "cloglog"],
        ["--formula", "y ~ a + k", "--family", "negative-binomial", "--exposure", "e"],
        ["--formula", "b ~ a + k", "--family", "quantile", "--quantile", "0.9"],
        ["--formula", "n ~ a + b * k", "--family", "multinomial"],
        ["--formula", "n ~ a + k", "--family", "multinomial", "--l2", "0.1", "--missing", "drop"],
        ["--formula", "y ~ a + b + k + C(n)", "--family", "poisson", "--by", NASTY],
        ["--formula", "y ~ a + b:k", "--by", "n"],
    ],
)
def test_other_families_classes_and_groups(check, flags):
    check(flags)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ s(a) + s(log(b), k=20) + s(n, k=4) + k",
        "y ~ poly(a, 3) * k + poly(b, 2):poly(e, 2)",
        "y ~ cut(a, c(-1, 0, 1, 40)) + cut(n, c(0, 1), right=FALSE):b + factor(floor(b / 3))",
        "y ~ pmin(a, 1, b) + pmax(b, 2) + ifelse(flag, a, -b) + ceiling(e) + floor(a)",
        "y ~ I(k %in% c('p', 'r')) + I(n %in% -1:0):a + ifelse(b > 1, k, 'low')",
        f"y ~ C(`{NASTY}`, min_rows=340) + C(k, ref=largest) + C(n, min_rows=1, ref=1):a",
    ],
)
@pytest.mark.parametrize("more", [[], ["--missing", "drop", "--l1", "auto"]])
def test_splines_and_transforms_far_outside_the_training_range(check, formula, more):
    new = rows(2, True)
    for name in "ab":
        wide = pc.multiply(new[name], np.tile([1, 1, 0.01, 30], 750))
        new = new.set_column(new.column_names.index(name), name, wide)
    check(["--formula", formula, *more], new=new, atol=1e-8)


def test_a_probit_is_good_to_seven_places(check):
    flags = ["--formula", "I(y > 1) ~ a + b + k", "--family", "binomial", "--link", "probit"]
    check(flags, atol=1e-7)
