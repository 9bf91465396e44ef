"""`streamfit.spark` beside Spark ML, on two local executors. It needs the Python package.

    python benches/cluster.py WORK_DIR/claims

Each is timed from the unread files to a model, three times in turn on one running cluster.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyspark
from bench import table
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler
from pyspark.ml.regression import GeneralizedLinearRegression
from pyspark.sql import DataFrame, SparkSession, functions

import streamfit.spark

ROUNDS = 3
Scorer = Callable[[DataFrame], DataFrame]


def ours(rows: DataFrame) -> Scorer:
    model = streamfit.spark.train(rows, "y", family="poisson", exposure="exposure", quiet=True)
    return lambda test: streamfit.spark.predict(test, model)


def spark_ml(rows: DataFrame, cache: bool) -> Scorer:
    def with_offset(rows: DataFrame) -> DataFrame:
        return rows.withColumn("offset", functions.log("exposure"))

    strings = [name for name, kind in rows.dtypes if kind == "string"]
    numbers = [name for name in rows.columns if name not in [*strings, "y", "exposure"]]
    codes, dummies = ([f"{name}_{end}" for name in strings] for end in ["code", "dummies"])
    stages = Pipeline(
        stages=[
            StringIndexer(inputCols=strings, outputCols=codes),
            OneHotEncoder(inputCols=codes, outputCols=dummies),
            VectorAssembler(inputCols=numbers + dummies, outputCol="features"),
        ]
    )
    encoder = stages.fit(rows)
    encoded = encoder.transform(with_offset(rows)).select("features", "y", "offset")
    glm = GeneralizedLinearRegression(family="poisson", labelCol="y", offsetCol="offset")
    model = glm.fit(encoded.cache() if cache else encoded)
    encoded.unpersist()
    return lambda test: model.transform(encoder.transform(with_offset(test)))


def deviance(scored: DataFrame) -> float:
    row = "2 * (if(y > 0, y * ln(y / prediction), 0) - y + prediction)"
    return float(scored.selectExpr(f"avg({row})").collect()[0][0])


def main() -> None:
    claims = Path(sys.argv[1]).resolve()
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_HOME=pyspark.__path__[0],
        PYSPARK_PYTHON=sys.executable,
    )
    # The heap has room for Spark ML's cache.
    builder = SparkSession.builder.master("local-cluster[2,1,4096]")
    builder = builder.config("spark.executor.memory", "4g")
    spark = builder.config("spark.ui.enabled", "false").getOrCreate()
    fits: dict[str, Callable[[DataFrame], Scorer]] = {
        "`streamfit.spark.train`": ours,
        "Spark ML, with its encoding stages": partial(spark_ml, cache=False),
        "The same, with the encoded rows cached": partial(spark_ml, cache=True),
    }
    times: dict[str, list[float]] = {name: [] for name in fits}
    losses = {}
    for _ in range(ROUNDS):
        for name, fit in fits.items():
            start = time.perf_counter()
            score = fit(spark.read.parquet(str(claims / "train")))
            times[name].append(time.perf_counter() - start)
            print(f"{name}: {times[name][-1]:.1f} s", file=sys.stderr)
            losses[name] = deviance(score(spark.read.parquet(str(claims / "test.parquet"))))
    spark.stop()
    medians = [statistics.median(each) for each in times.values()]
    rows = [
        [name, f"{median:.1f} s", f"{losses[name]:.7f}", f"{median / medians[0]:.1f}"]
        for name, median in zip(fits, medians)
    ]
    table("Poisson, on `claims`, on Spark", ["Run", "Time", "Test loss", "To streamfit"], rows)


if __name__ == "__main__":
    main()
