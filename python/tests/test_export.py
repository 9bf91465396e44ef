"""Exported SQL gives what `predict` gives, in DuckDB and in SQLite."""

import datetime
import sqlite3
import subprocess

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

NASTY = 'it\'s "x"; -- <script>'
LEVELS = ["plain", "o'clock", 'say "a"', "--", "<script>", "'); DROP TABLE t; --", "a\\", "é\n"]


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
            "flag": column(random.random(count) < 0.5, late),
            "t": column(seconds, late, pa.timestamp("s")),
            "utc": column(seconds, late, pa.timestamp("s", "UTC")),
            "day": column((seconds // 86_400).astype(np.int32), late, pa.date32()),
            "e": random.uniform(0.5, 2, count),
            "y": random.poisson(np.exp(0.3 * a)),
        }
    )


def in_duckdb(sql, table):
    return duckdb.connect().execute(f"SELECT {sql} FROM '{table}'").fetchall()


def in_sqlite(sql, table):
    table, database = pq.read_table(table), sqlite3.connect(":memory:")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in table.column_names)
    database.execute(f"CREATE TABLE t ({names})")
    values = (
        [str(it) if isinstance(it, datetime.date) else it for it in row.values()]
        for row in table.to_pylist()
    )
    database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * table.num_columns)})", values)
    return database.execute(f"SELECT {sql} FROM t").fetchall()


def check(folder, flags, engines, train=None, new=None, atol=1e-12):
    pq.write_table(train or rows(1, False), folder / "train.parquet")
    pq.write_table(new or rows(2, True), folder / "new.parquet")
    for command in [
        ["train", "train.parquet", *flags, "--model", "m.json"],
        ["predict", "new.parquet", "--model", "m.json", "--output", "out.parquet"],
        ["export", "m.json", "--format", "sql", "--output", "m.sql"],
    ]:
        subprocess.run(["streamfit", *command, "--quiet"], cwd=folder, check=True)
    predicted = np.array([it.to_numpy() for it in pq.read_table(folder / "out.parquet")], float).T
    for engine in engines:
        found = engine((folder / "m.sql").read_text(), folder / "new.parquet")
        np.testing.assert_allclose(np.array(found, float), predicted, rtol=1e-9, atol=atol)


@pytest.mark.parametrize(
    "flags",
    [
        "--target|y|--categorical|n,id,f,flag",
        "--target|y|--exclude|id|--missing|drop|--l2|0.01|--no-intercept",
        "--target|y|--exclude|id|--family|poisson|--exposure|e",
        f"--formula|I(y > 1) ~ a * k + `{NASTY}` * k + b:a + b:C(n)|--family|binomial|--offset|e",
        f"--formula|y ~ a:k + `{NASTY}`:k|--missing|drop",
        "--formula|y ~ log(b) + log2(b + 1) + log10(e) + log1p(b^2) + sqrt(abs(a)) + exp(-a / 2)",
        "--formula|y ~ I(a > 0 & !flag) + I(k == 'p' OR b < 1) + C(a >= b) + I(n / 2 - -b)",
        "--formula|y ~ month(t) + weekday(day) + hour(t) + I(day > '2001-02-03')",
    ],
)
def test_both_engines_match_predict(tmp_path, flags):
    flags = [it.replace("OR", "|") for it in flags.split("|")]
    check(tmp_path, flags, [in_duckdb, in_sqlite])


@pytest.mark.parametrize("flags", ["state,city,zip", "zip,city,state --missing drop"])
def test_unseen_levels_of_nested_columns(tmp_path, flags):
    zips = np.arange(3000) % 60
    levels = {"state": zips // 20, "city": zips // 4, "zip": zips}
    train = pa.table({name: it.astype(str) for name, it in levels.items()} | {"y": zips**2.0})
    new = {"state": ["1", "1", "1", "new"], "city": ["6", "6", "new", None]}
    new = pa.table(new | {"zip": ["new", None, "new", "new"]})
    flags = ["--target", "y", "--features", *flags.split()]
    check(tmp_path, flags, [in_duckdb, in_sqlite], train, new)


def test_time_zones_in_duckdb(tmp_path):
    terms = "hour(utc, tz='+05:30') + weekday(t, tz='America/Lima') + month(utc)"
    check(tmp_path, ["--formula", f"y ~ {terms} + I(utc < '2001-02-03')"], [in_duckdb])


def test_more_columns_and_levels_than_an_expression_may_be_deep(tmp_path):
    random = np.random.default_rng(3)
    numbers = {f"x{at}": random.normal(size=2000) for at in range(1100)}
    table = pa.table(numbers | {"k": [f"l{row % 1000}" for row in range(2000)]})
    flags = ["--target", "x0", "--l2", "1", "--epochs", "1"]
    check(tmp_path, flags, [in_duckdb, in_sqlite], table, table.slice(0, 50))


def test_text_is_trimmed_and_composed_as_predict_has_it(tmp_path):
    (tmp_path / "a.csv").write_text("k,p,y\n" + "é, a,1\nb,c ,2\né,c,4\nb,a,8\n" * 2, "utf-8")
    train = pa.table({"k": ["é", "b"], "p": ["a", "c"], "y": [0, 0]})
    new = pa.table({"k": ["e\u0301", "b", "é"], "p": ["a\t", "\u00a0c", " a"]})
    flags = ["a.csv", "--formula", "y ~ p + I(k != 'é') + I(p == 'a'):k"]
    check(tmp_path, flags, [in_duckdb, in_sqlite], train, new)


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
def test_other_families_classes_and_groups(tmp_path, flags):
    check(tmp_path, flags, [in_duckdb, in_sqlite])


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
def test_splines_and_transforms_far_outside_the_training_range(tmp_path, formula, more):
    new = rows(2, True)
    for name in "ab":
        wide = pc.multiply(new[name], np.tile([1, 1, 0.01, 30], 750))
        new = new.set_column(new.column_names.index(name), name, wide)
    check(tmp_path, ["--formula", formula, *more], [in_duckdb, in_sqlite], new=new, atol=1e-8)


def test_a_probit_is_good_to_seven_places(tmp_path):
    flags = ["--formula", "I(y > 1) ~ a + b + k", "--family", "binomial", "--link", "probit"]
    check(tmp_path, flags, [in_duckdb, in_sqlite], atol=1e-7)
