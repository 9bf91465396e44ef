"""Tables that deltalake and PyIceberg write give the fit of those libraries' own rows.

The tests in S3 need the server that `.ci/s3` starts.
"""

import datetime
import os
import sys
from decimal import Decimal
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from pyiceberg import transforms, types
from pyiceberg.catalog.sql import SqlCatalog

import streamfit

sys.path.insert(0, str(Path(__file__).parents[2] / "fixtures"))
import iceberg_commits as commits

SERVER = os.environ.get("STREAMFIT_TEST_S3")
# This is the bucket's name, and both parts of its key.
NAME = "streamfit"
CITIES = ["New York", "a/b=c%20", "Zürich", None]
MIDNIGHT = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
needs_server = pytest.mark.skipif(SERVER is None, reason="needs an S3 server")


@pytest.fixture
def s3(tmp_path, monkeypatch):
    settings = {"ACCESS_KEY_ID": NAME, "SECRET_ACCESS_KEY": NAME, "REGION": "us-east-1"}
    settings |= {"ENDPOINT_URL": SERVER, "ALLOW_HTTP": "true", "EC2_METADATA_DISABLED": "true"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return f"s3://{NAME}/{tmp_path.parent.name}/{tmp_path.name}"


@pytest.fixture(params=["local", pytest.param("s3", marks=needs_server)])
def folder(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path)


def iceberg(folder, schema, **properties):
    settings = {"s3.endpoint": SERVER, "s3.region": "us-east-1"} if SERVER else {}
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=folder, **settings)
    catalog.create_namespace("n")
    return catalog.create_table("n.t", schema, properties=properties)


def sales(rng, count=120, day=None):
    """Returns rows whose slope differs from call to call, so that a stale file shows."""
    x, days = rng.normal(size=count), rng.integers(4, size=count) if day is None else [day] * count
    times = [MIDNIGHT + datetime.timedelta(int(it), rng.uniform(0, 86_399)) for it in days]
    return pa.table(
        {
            "id": rng.integers(1 << 40, size=count),
            "city": pa.array(rng.choice(CITIES, count), pa.string()),
            "day": [it.date() for it in times],
            "at": times,
            "n": pa.array(rng.integers(-2, 3, size=count), pa.int32()),
            "price": pa.array(
                [Decimal(int(it)) / 4 for it in rng.integers(-2, 2, size=count)]
            ).cast(pa.decimal128(7, 2)),
            "x": pa.array(x, pa.float32()),
            "y": rng.uniform(1, 3) * x + rng.normal(size=count),
        }
    )


def assert_fits(path, rows, numbers, **options):
    """Compares least squares on `numbers` with NumPy's on `rows`, in which a null has an indicator."""
    model = streamfit.train(path, "y", features=numbers, solver="newton", quiet=True, **options)
    assert model.report["rows_used"] == len(rows)
    design = {"(intercept)": np.ones(len(rows))}
    for name in numbers:
        values = rows.flatten()[name].cast(pa.float64()).to_numpy()
        design[name] = np.nan_to_num(values)
        if np.isnan(values).any():
            design[f"{name}[missing]"] = np.isnan(values)
    exact = np.linalg.lstsq(np.column_stack(list(design.values())), rows["y"].to_numpy())[0]
    assert model.coefficients == pytest.approx(dict(zip(design, exact)), rel=1e-9, abs=1e-9)
    return model.report


def assert_filters(path, rows, numbers):
    late = MIDNIGHT + datetime.timedelta(2)
    for where, kept in {
        "city = 'a/b=c%20' or city is null": (pc.field("city") == CITIES[1])
        | pc.field("city").is_null(),
        "day < '2026-01-03' and price >= -0.25": (pc.field("day") < late.date())
        & (pc.field("price") >= Decimal("-0.25")),
        "at >= '2026-01-03T00:00:00Z'": pc.field("at") >= pa.scalar(late, rows["at"].type),
    }.items():
        if len(rows.filter(kept)) > 20:
            assert_fits(path, rows.filter(kept), numbers, where=where)


@pytest.mark.parametrize("partitions", [[], ["city"], ["day", "n"], ["price"]], ids="-".join)
def test_delta_through_a_run_of_changes(folder, partitions):
    rng, path = np.random.default_rng(len(str(partitions))), f"{folder}/sales"
    numbers, history = ["x", "n", "z"], {}

    def new_rows(has_z):
        rows = sales(rng)
        if "price" in partitions:
            # deltalake misspells a negative decimal in a partition.
            rows = rows.set_column(5, "price", pc.abs(rows["price"]))
        return rows.append_column("z", [rng.normal(size=len(rows))]) if has_z else rows

    def write(mode, **options):
        rows = new_rows("schema_mode" in options or "z" in rows_now.column_names)
        deltalake.write_deltalake(path, rows, mode=mode, partition_by=partitions, **options)

    rows_now = new_rows(False)
    write("append")
    changes = [
        lambda: write("append"),
        lambda: write("append"),
        lambda: write("overwrite"),
        lambda: table.delete(f"x > {rng.uniform(0.5, 1.5)}"),
        lambda: table.update({"y": "y + x"}, predicate="n = 1"),
        lambda: table.optimize.compact(),
        lambda: table.create_checkpoint(),
        lambda: table.restore(table.version() - 1) if table.version() > 0 else None,
        lambda: write("append", schema_mode="merge"),
    ]
    for change in rng.permutation(changes):
        table = deltalake.DeltaTable(path)
        change()
        table = deltalake.DeltaTable(path)
        rows = table.to_pyarrow_table(engine="datafusion")
        # pyarrow can't filter the string views that DataFusion gives.
        fields = [
            it.with_type(pa.string()) if it.type == "string_view" else it for it in rows.schema
        ]
        rows = rows_now = rows.cast(pa.schema(fields))
        used = [it for it in numbers if it in rows.column_names and rows[it].null_count < len(rows)]
        report = assert_fits(path, rows, used)
        assert report["tables"] == [{"path": path, "version": table.version()}]
        history[table.version()] = rows, used
    assert_filters(path, rows, ["x"])
    for version, (rows, used) in history.items():
        assert_fits(path, rows, used, table_version=version)


@pytest.mark.parametrize("seed", range(3))
def test_iceberg_through_a_run_of_changes(folder, seed):
    rng = np.random.default_rng(seed)
    table = iceberg(folder, sales(rng).schema, **{"format-version": str(1 + bool(seed))})
    path, history = f"{folder}/n/t", {}

    def new_rows():
        rows, names = sales(rng), table.schema().column_names
        if "size" in names:
            rows = rows.rename_columns({"x": "size"})
        for name in set(names) - set(rows.column_names):
            rows = rows.append_column(name, [rng.normal(size=len(rows))])
        return rows.select(names).cast(table.schema().as_arrow())

    def reuse_a_name():
        table.update_schema().rename_column("x", "size").commit()
        table.update_schema().add_column("x", types.DoubleType()).commit()

    def partition(name, transform):
        return lambda: table.update_spec().add_field(name, transform, f"by_{name}").commit()

    table.append(new_rows())
    changes = [
        lambda: table.overwrite(new_rows()),
        lambda: table.delete(f"y > {rng.uniform(1, 2)}"),
        lambda: table.overwrite(table.scan().to_arrow()),
        lambda: table.update_schema().update_column("n", types.LongType()).commit(),
        reuse_a_name,
        partition("at", transforms.DayTransform()),
        partition(["city", "price", "day"][seed], transforms.IdentityTransform()),
    ]
    for change in rng.permutation(changes):
        change()
        table.append(new_rows())
        rows = table.scan().to_arrow()
        used = [it for it in ["x", "size", "n"] if it in rows.column_names]
        report = assert_fits(path, rows, used)
        assert report["tables"] == [{"path": path, "version": table.metadata.current_snapshot_id}]
        history[table.metadata.current_snapshot_id] = table.metadata_location, rows, used
    assert_filters(path, rows, ["size"])
    for snapshot, (metadata, rows, used) in history.items():
        assert_fits(path, rows, used, table_version=snapshot)
        assert_fits(metadata, rows, used)
    # A hidden partition is never a feature.
    names = streamfit.train(path, "y", exclude=["id"], quiet=True).coefficients
    assert {it.split("[")[0] for it in names} == {"(intercept)", "city", "n", "price", "size", "x"}


def test_iceberg_position_deletes_and_vectors_are_read_as_pyiceberg_reads_them(folder):
    rng = np.random.default_rng(0)
    table, path = iceberg(folder, sales(rng).schema), f"{folder}/n/t"
    for count in [20_000, 300, 300]:
        table.append(sales(rng, count))
    gone = {file: set() for file in commits.data_files(table)}

    def more(files):
        for file in files:
            gone[file] |= set(rng.integers(file.record_count, size=file.record_count // 3).tolist())
        return {file: sorted(gone[file]) for file in files}

    one, two, large = sorted(gone, key=lambda file: file.record_count)
    for change in [
        lambda: commits.delete_positions(table, more([one])),
        lambda: commits.delete_positions(table, more([one, two, large])),
        lambda: table.append(sales(rng)),
        lambda: commits.delete_by_vectors(table, more([two, large])),
    ]:
        change()
        rows = table.scan().to_arrow()
        assert_fits(path, rows, ["x"])
    assert len(rows) == 20_720 - sum(map(len, gone.values()))
    assert_filters(path, rows, ["x"])
    model = streamfit.train(path, "y", features=["x"], quiet=True)
    assert np.sort(model.predict(path)) == pytest.approx(np.sort(model.predict(rows)))


def test_iceberg_equality_deletes_spare_later_rows_and_other_partitions(tmp_path):
    rng = np.random.default_rng(0)
    old, new = sales(rng, 400), sales(rng, 400)
    table = iceberg(str(tmp_path), old.schema)
    table.update_spec().add_identity("day").commit()
    table.append(old)
    first = next(it for it in commits.data_files(table) if "2026-01-01" in it.file_path)
    commits.delete_keys(table, pa.table({"city": [None, "Zürich"], "n": [1, 2]}))
    commits.delete_keys(table, pa.table({"n": [0]}), like=first)
    table.append(new)
    table.update_schema().delete_column("city").update_column("n", types.LongType()).commit()

    def is_live(row):
        is_first = row["day"] == MIDNIGHT.date() and row["n"] == 0
        return not is_first and (row["city"], row["n"]) not in [(None, 1), ("Zürich", 2)]

    rows = pa.concat_tables([old.filter([is_live(it) for it in old.to_pylist()]), new])
    assert_fits(table.location(), rows, ["x"])


def test_iceberg_files_without_field_ids_are_read_by_the_name_mapping(tmp_path):
    rows = sales(np.random.default_rng(0))
    rows = rows.append_column("box", pc.make_struct(rows["n"], field_names=["width"]))
    pq.write_table(rows, tmp_path / "elsewhere.parquet")
    table = iceberg(str(tmp_path), rows.schema)
    table.add_files([str(tmp_path / "elsewhere.parquet")])
    table.update_schema().rename_column("x", "size").rename_column("box.width", "span").commit()
    # The file is also found where it lies, and a glob does not match it there.
    for path in [table.location(), tmp_path, f"{tmp_path}/n/*", f"{tmp_path}/n/t/**/*.parquet"]:
        assert_fits(path, table.scan().to_arrow(), ["size", "box.span"])


def test_iceberg_deletes_outlive_the_widening_of_a_decimal_partition(tmp_path):
    rows = sales(np.random.default_rng(0), 400)
    table = iceberg(str(tmp_path), rows.schema)
    table.update_spec().add_identity("price").commit()
    table.append(rows)
    table.update_schema().update_column("price", types.DecimalType(18, 2)).commit()
    file = next(it for it in commits.data_files(table) if it.partition[0] < 0)
    commits.delete_keys(table, pa.table({"n": [0]}), like=file)
    is_gone = (pc.field("n") == 0) & (pc.field("price") == file.partition[0])
    assert_fits(table.location(), rows.filter(~is_gone), ["x"])


def test_an_iceberg_table_that_was_made_again_in_one_place_is_not_taken_for_the_old_one(tmp_path):
    rows = sales(np.random.default_rng(0))
    for appends in [3, 1]:
        table = iceberg(str(tmp_path), rows.schema)
        for _ in range(appends):
            table.append(rows)
    with pytest.raises(streamfit.DataError, match="are of different tables"):
        streamfit.train(table.location(), "y")
    assert_fits(table.metadata_location, rows, ["x"])


def test_iceberg_tables_that_write_to_other_folders_are_not_read_as_loose_files(tmp_path):
    rng = np.random.default_rng(0)
    for kind in ["data", "metadata"]:
        lake, rows = tmp_path / kind, sales(rng)
        table = iceberg(str(lake), rows.schema, **{f"write.{kind}.path": f"{lake}/elsewhere"})
        table.append(sales(rng))
        table.overwrite(rows)
        assert_fits(f"file://{table.metadata_location}", rows, ["x"])
        if kind == "data":
            assert_fits(lake, rows, ["x"])
    with pytest.raises(streamfit.DataError, match="name the current"):
        streamfit.train(lake, "y")


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_updates_through_compactions_learn_each_row_once(tmp_path, kind):
    rng, model = np.random.default_rng(1), tmp_path / "model.json"
    nights = [sales(rng, day=day) for day in range(5)]
    table, path = iceberg(str(tmp_path), nights[0].schema), tmp_path / "n/t"
    if kind == "delta":
        path = tmp_path / "delta"
    for night, rows in enumerate(nights):
        if kind == "delta":
            deltalake.write_deltalake(path, rows, mode="append")
            deltalake.DeltaTable(path).optimize.compact()
        else:
            table.append(rows)
            commits.compact(table)
        # The newest day only validates, though a compaction has mixed it with the rest.
        newest = f"day = '2026-01-0{night + 1}'" if night > 0 else None
        fit = streamfit.train(
            path, "y", features=["x"], model=model, update=model, validate_where=newest, quiet=True
        )
        learnt = pa.concat_tables(nights[: max(night, 1)])
        slope = np.polyfit(learnt["x"].to_numpy().astype(float), learnt["y"].to_numpy(), 1)[0]
        assert fit.coefficients["x"] == pytest.approx(slope, rel=1e-9)
    (deltalake.DeltaTable(path) if kind == "delta" else table).delete("x > 1")
    with pytest.raises(streamfit.DataError, match="parquet: the model has learnt rows of this"):
        streamfit.train(path, "y", features=["x"], model=model, update=model, quiet=True)


@needs_server
@pytest.mark.parametrize("name", ["lake", "lake/", "lake.parquet", "lake.parquet/"])
def test_the_folder_markers_that_pyarrow_leaves_are_not_data(s3, name):
    rows, store = (
        sales(np.random.default_rng(0)),
        fs.S3FileSystem(
            endpoint_override=SERVER, region="us-east-1", access_key=NAME, secret_key=NAME
        ),
    )
    key = f"{s3.removeprefix('s3://')}/{name.rstrip('/')}"
    pq.write_to_dataset(rows, key, ["n"], filesystem=store)
    store.create_dir(f"{key}/empty.parquet")
    assert_fits(f"{s3}/{name}", rows, ["x", "n"])
