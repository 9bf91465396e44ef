from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import TaskContext
from pyspark.ml.feature import VectorAssembler

import streamfit
import streamfit.spark

pytestmark = pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
GAUSSIAN = {"target": "amount", "features": ["x", "far", "k", "odd.`name"]}
POISSON = {"formula": "count ~ x * k + far", "family": "poisson", "exposure": "e"}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """More rows than the sample. A level and the missing values come only in the last file."""
    folder, random, rows = tmp_path_factory.mktemp("lake"), np.random.default_rng(0), 30_000
    effects = 0.3 * random.normal(size=3000)
    for part in range(4):
        x, level = random.normal(size=rows), random.integers(0, 3 + (part == 3), rows)
        ids, e = random.integers(0, 3000, rows), random.uniform(0.5, 1, rows)
        eta = 0.3 * x + 0.2 * level
        columns = {
            "x": pa.array(x, mask=(random.random(rows) < 0.1) & (part == 3)),
            "far": 1e6 + random.normal(size=rows),
            "k": np.array(["b", "c", "d", "a"])[level],
            "odd.`name": random.integers(0, 5, rows),
            "id": [f"id{it}" for it in ids],
            "e": e,
            "count": random.poisson(e * np.exp(eta)),
            "amount": np.exp(eta + effects[ids] + 0.3 * random.normal(size=rows)),
        }
        pq.write_table(pa.table(columns), folder / f"{part}.parquet")
    return folder


def assert_as_one_machine(frame, lake, options, rtol=1e-6, **more):
    ours = streamfit.spark.train(frame, quiet=True, **options, **more)
    local = streamfit.train(lake, solver="newton", quiet=True, **options)
    assert ours.report["rows_used"] == local.report["rows_used"]
    assert list(ours.coefficients) == list(local.coefficients)
    for field in ["estimate"] if "solver" in more else ["estimate", "std_error"]:
        found, wanted = (
            [it.get(field, 0) for it in model.summary()["coefficients"]] for model in [ours, local]
        )
        np.testing.assert_allclose(found, wanted, rtol=rtol)
    return ours


@pytest.mark.parametrize(
    "options",
    [
        GAUSSIAN,
        POISSON,
        {"formula": "I(count > 0) ~ x + k", "family": "binomial", "l1": 0.001, "l2": 0.01},
        GAUSSIAN | {"family": "gamma", "weight": "e", "std_errors": "hc1"},
        {"formula": "count ~ x + k", "family": "tweedie", "power": 1.5, "missing": "drop"},
        GAUSSIAN | {"family": "huber", "delta": 2},
        {"formula": "I(count > 0) ~ x + k", "family": "binomial", "link": "cloglog"},
        {"formula": "I(amount^2) ~ x + k", "family": "negative-binomial"},
        {"formula": "k ~ x + far + count", "family": "multinomial"},
        {"formula": "count ~ x + far + k", "family": "poisson", "by": "odd.`name"},
        GAUSSIAN | {"features": ["x", "far"], "by": "k"},
    ],
)
def test_every_family_has_the_fit_of_one_machine(spark, lake, options):
    assert_as_one_machine(spark.read.parquet(str(lake)), lake, options)


def test_folds_and_splines_choose_as_on_one_machine(spark, lake):
    options = POISSON | {"formula": "count ~ s(x) + far + C(k, min_rows=10000)", "quiet": True}
    options |= {"l1": "auto", "fold_by": "odd.`name"}
    ours = streamfit.spark.train(spark.read.parquet(str(lake)), **options)
    local = streamfit.train(lake, solver="newton", **options)
    assert ours.summary()["l1"] == pytest.approx(local.summary()["l1"], rel=0.5)
    assert list(ours.coefficients) == list(local.coefficients)
    np.testing.assert_allclose(ours.predict(lake), local.predict(lake), rtol=5e-3)


def test_a_quantile_has_the_loss_of_one_machine(spark, lake):
    options = GAUSSIAN | {"family": "quantile", "quantile": 0.9, "quiet": True}
    ours = streamfit.spark.train(spark.read.parquet(str(lake)), **options)
    local = streamfit.train(lake, **options)
    assert ours.evaluate(lake)["loss"] == pytest.approx(local.evaluate(lake)["loss"], rel=1e-4)


def test_a_multinomial_predicts_its_labels_and_their_probabilities(spark, lake):
    model = streamfit.train(lake, formula="k ~ x + count", family="multinomial", quiet=True)
    path = str(lake / "3.parquet")
    found = streamfit.spark.predict(spark.read.parquet(path), model).toArrow()
    assert found["prediction"].to_pylist() == model.predict(path).tolist()
    np.testing.assert_allclose(found["probability[d]"], model.predict_proba(path)[:, 3])


def test_sgd_reaches_it_too(spark, lake):
    options = {"formula": "count ~ x + k", "family": "poisson"}
    assert_as_one_machine(
        spark.read.parquet(str(lake)), lake, options, solver="sgd", tolerance=1e-5
    )


def test_many_parts_some_of_them_empty_are_merged_in_two_levels(spark, lake):
    frame = spark.read.parquet(str(lake)).repartition(14, "k")
    assert_as_one_machine(frame, lake, GAUSSIAN)


def test_long_batches_are_cut_and_the_sessions_settings_are_left_as_they_were(spark):
    limits = [f"spark.sql.execution.arrow.max{it}PerBatch" for it in ["Records", "Bytes"]]
    frame = spark.range(70_000, numPartitions=1).selectExpr("id as y", "string(id) as k")
    train = partial(streamfit.spark.train, frame, "y", solver="newton")
    with pytest.raises(streamfit.LimitError, match='"k" has more than'):
        train()
    assert spark.conf.get(limits[1], None) is None
    try:
        for limit in limits:
            spark.conf.set(limit, 10_000_000)
        with pytest.raises(streamfit.LimitError, match='"k" has more than'):
            train()
        assert spark.conf.get(limits[1]) == "10000000"
    finally:
        for limit in limits:
            spark.conf.unset(limit)


@pytest.mark.parametrize("options", [GAUSSIAN, POISSON])
def test_a_task_that_fails_halfway_and_is_retried_changes_nothing(
    spark, lake, options, tmp_path, monkeypatch
):
    def flaky(question, packed):
        def failing():
            for batch in packed:
                yield batch
                context = TaskContext.get()
                if (context.partitionId(), context.attemptNumber()) == (0, 0):
                    (tmp_path / str(context.stageId())).touch()
                    raise RuntimeError("the first try fails")

        return streamfit.spark._answer(question, failing())

    monkeypatch.setattr(streamfit.spark, "_answer", flaky)
    model = assert_as_one_machine(spark.read.parquet(str(lake)), lake, options)
    assert len(list(tmp_path.iterdir())) > model.report["epochs"]


def test_the_driver_resumes_from_its_last_pass(spark, lake, tmp_path, monkeypatch):
    frame, passes, ask = spark.read.parquet(str(lake)), [], streamfit.spark._Passes.ask

    def counted(*arguments):
        passes.append(1)
        if len(passes) == 4:
            raise KeyboardInterrupt
        return ask(*arguments)

    monkeypatch.setattr(streamfit.spark._Passes, "ask", counted)
    with pytest.raises(KeyboardInterrupt):
        streamfit.spark.train(frame, model=tmp_path / "m", **POISSON)
    model = assert_as_one_machine(frame, lake, POISSON, model=tmp_path / "m")
    # Each run counts the levels, and one pass was lost.
    assert model.report["resumed"]
    assert len(passes) == model.report["epochs"] + 3


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "log(amount) ~ x + k + id", "max_levels": 1000},
        {"formula": "count ~ x + k + (1 | id)", "family": "poisson"},
    ],
)
def test_shrunk_columns_reach_the_fit_of_one_machine(spark, lake, options):
    train, test = [str(lake / f"{it}.parquet") for it in [0, 1, 3]], lake / "2.parquet"
    ours = streamfit.spark.train(spark.read.parquet(*train), **options)
    alone = streamfit.train(train, **options)
    assert (ours.report["hashed"], ours.report["rows_used"]) == (["id"], 90_000)
    assert ours.report["stop_reason"] == "converged"
    assert ours.evaluate(test)["loss"] == pytest.approx(alone.evaluate(test)["loss"], rel=1e-4)
    levels = [[it["name"] for it in m.summary(levels="id")["coefficients"]] for m in [ours, alone]]
    assert levels[0] == levels[1]


def test_a_shrunk_fit_resumes_and_can_be_updated(spark, lake, tmp_path, monkeypatch):
    options = {"formula": "count ~ x + (1 | id)", "family": "poisson", "update": tmp_path / "m"}
    passes, ask = [], streamfit.spark._Passes.ask

    def counted(*arguments):
        passes.append(1)
        if len(passes) == 5:
            raise KeyboardInterrupt
        return ask(*arguments)

    def night(day):
        frame = spark.read.parquet(str(lake / f"{day}.parquet"))
        return streamfit.spark.train(frame, model=tmp_path / "m", **options)

    monkeypatch.setattr(streamfit.spark._Passes, "ask", counted)
    with pytest.raises(KeyboardInterrupt):
        night(0)
    assert night(0).report["resumed"]
    ours, test = night(1), lake / "2.parquet"
    refit = streamfit.train([lake / "0.parquet", lake / "1.parquet"], **{**options, "update": None})
    assert ours.evaluate(test)["loss"] == pytest.approx(refit.evaluate(test)["loss"], rel=2e-3)
    assert night(1).report["rows_used"] == 0


def test_hashed_parts_share_the_drivers_columns_references_and_errors(spark, lake):
    frame = spark.read.parquet(str(lake / "0.parquet"))
    frame = frame.selectExpr("*", "string(x) as row")
    frame = frame.withColumn("event", frame.x == frame.first().x)
    train = partial(streamfit.spark.train, frame, epochs=1, quiet=True)
    unused = ["amount", "far", "event"]
    assert train("count", exclude=unused).report["hashed"] == ["id", "row"]
    assert train(formula="event ~ (1 | id)", family="binomial").report["rows_used"] == 30_000
    train(formula="count ~ C(event, ref='true') + (1 | id)")
    with pytest.raises(streamfit.DataError, match='has no level "e"'):
        train(formula="count ~ C(k, ref='e') + (1 | id)")
    with pytest.raises(streamfit.LimitError, match=r'"id" has more .* \(1 \| id\)'):
        train("count", features=["id"], solver="newton")


def test_predict_adds_a_column(spark, lake):
    model = streamfit.train(lake, missing="drop", quiet=True, **POISSON)
    scored = streamfit.spark.predict(spark.read.parquet(str(lake)), model).toArrow()
    assert scored.column_names == [*pq.read_schema(lake / "0.parquet").names, "prediction"]
    assert scored["prediction"].null_count == scored["x"].null_count > 0
    np.testing.assert_array_equal(scored["prediction"].to_numpy(), model.predict(scored))
    with pytest.raises(streamfit.DataError, match='"x" does not exist'):
        streamfit.spark.predict(spark.read.parquet(str(lake)).drop("x"), model)


def test_a_bad_row_is_an_error_that_places_it(spark, lake):
    with pytest.raises(streamfit.DataError, match=r'partition \d+: row \d+: column "x" is -'):
        streamfit.spark.train(spark.read.parquet(str(lake)), "count", features=["k"], weight="x")
    with pytest.raises(streamfit.DataError, match="no rows"):
        streamfit.spark.train(spark.read.parquet(str(lake)).limit(0), **GAUSSIAN)


def test_a_vector_is_refused_if_it_is_used_and_so_is_a_frame_on_the_driver(spark, lake):
    frame = spark.read.parquet(str(lake / "0.parquet")).select("x", "amount")
    frame = VectorAssembler(inputCols=["x"], outputCol="v").transform(frame)
    with pytest.raises(streamfit.DataError, match=r'"v" .* vector_to_array'):
        streamfit.spark.train(frame, "amount")
    model = streamfit.train(lake, "amount", features=["x"])
    assert streamfit.spark.predict(frame, model).first().prediction > 0
    with pytest.raises(TypeError, match="toArrow"):
        model.evaluate(frame)


def test_the_session_s_zone_changes_no_prediction(spark, tmp_path):
    hours = np.arange(96)
    times = pa.array((490896 + hours) * 3600 * 10**6, pa.timestamp("us"))
    path = tmp_path / "a.parquet"
    pq.write_table(
        pa.table({"t": times, "y": hours % 24}), path, use_deprecated_int96_timestamps=True
    )
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame, options = spark.read.parquet(str(path)), {"formula": "y ~ hour(t)"}
        for model in streamfit.train(path, **options), streamfit.spark.train(frame, **options):
            scored = streamfit.spark.predict(frame, model).toArrow()
            assert scored["prediction"].to_numpy() == pytest.approx(hours % 24, abs=1e-6)
            assert model.predict(path) == pytest.approx(hours % 24, abs=1e-6)
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)


@pytest.mark.parametrize(
    "options",
    [
        POISSON | {"cluster": ["id", "odd.`name"]},
        {"formula": "amount ~ x + far | id + k", "cluster": ["id"]},
        POISSON | {"formula": "count ~ x + k | id", "std_errors": "hc1"},
    ],
)
def test_clusters_and_absorbed_effects_are_those_of_one_machine(spark, lake, options):
    assert_as_one_machine(spark.read.parquet(str(lake)), lake, options)
