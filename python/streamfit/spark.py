"""Training and predicting on Spark. streamfit must be installed on the executors too."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType, UserDefinedType

from streamfit import _native
from streamfit._errors import DataError
from streamfit._frames import unusable
from streamfit._model import Model, accepted, arguments
from streamfit._options import TrainOptions
from streamfit._progress import Reporter

__all__ = ["predict", "train"]

# The driver starts from a fit to this many rows, or to as many as hold this many bytes.
_SAMPLE_ROWS, _SAMPLE_BYTES = 1 << 16, 32 << 20
_JUDGED_ROWS = 64
# Up to this many answers go to the driver as they are.
_FEW_PARTS = 8
_MOST_CODES = (1 << 15) - 1
_BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
_ANSWERS = "part long, answer binary"


def train(
    dataframe: DataFrame, target: str | None = None, **options: Unpack[TrainOptions]
) -> Model:
    """Fits a linear model or a GLM, with the options of `streamfit.train`.

    The solver is `newton`, or `sgd` if a column proves to need shrinking. The fit is that of one
    machine.
    """
    if not options.get("no_checkpoint"):
        options.setdefault("checkpoint_every", 0)
    given = arguments(target, options)
    row_bytes = _head(dataframe, _JUDGED_ROWS).nbytes // _JUDGED_ROWS + 1
    sample = _head(dataframe, min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes + 1))
    passes = _Passes(dataframe)
    try:
        with Reporter(options.get("quiet", False)) as reporter:
            return accepted(_native.train_on_cluster(sample, *given, reporter, passes.ask))
    finally:
        passes.close()


def predict(dataframe: DataFrame, model: Model, *, rate: bool = False) -> DataFrame:
    """Returns `dataframe` with a `prediction` column. `rate` leaves out offset and exposure.

    For a multinomial that is the likeliest class, and each class has a column `probability[LABEL]`.
    """
    if not isinstance(model, Model):
        raise TypeError("model must be a Model, from train or streamfit.load")
    # An absent column is then refused now, and not in a task.
    model.predict(_head(dataframe, 0), rate=rate, quiet=True)
    labels = pa.array(model.classes or [0.0])
    added = {"prediction": labels.type} | {
        f"probability[{it}]": pa.float64() for it in model.summary().get("classes", [])
    }
    if taken := set(map(str.lower, added)) & set(map(str.lower, dataframe.columns)):
        raise DataError(f"the data frame has a column {min(taken)!r} already; drop or rename it")

    names, numbered = dataframe.columns, _numbered(dataframe)

    def score(batches: Iterable[Any]) -> Iterator[Any]:
        for batch in batches:
            fields = (it.with_name(name) for it, name in zip(map(_in_utc, batch.schema), names))
            rows = batch.rename_columns(names).cast(pa.schema(fields))
            if len(added) == 1:
                columns = [model.predict(rows, rate=rate, threads=1, quiet=True)]
            else:
                chances = model.predict_proba(rows, threads=1, quiet=True)
                best = pa.array(chances.argmax(axis=1), mask=np.isnan(chances[:, 0]))
                columns = [labels.take(best), *chances.T]
            for at, column in enumerate(columns):
                batch = batch.append_column(f"p{at}", pa.array(column, from_pandas=True))
            yield batch

    own = (StructField(f"p{at}", from_arrow_type(it)) for at, it in enumerate(added.values()))
    schema = StructType([*numbered.schema.fields, *own])
    return numbered.mapInArrow(score, schema).toDF(*names, *added)


def _head(dataframe: DataFrame, rows: int) -> Any:
    if not isinstance(dataframe, DataFrame):
        raise TypeError("this takes a Spark data frame; streamfit.train and Model take other data")
    table = dataframe.limit(rows).toArrow()
    for at, field in enumerate(dataframe.schema.fields):
        if isinstance(field.dataType, UserDefinedType):
            kind = field.dataType.simpleString()
            reason = f"has the Spark type {kind}; vector_to_array makes an array of a vector"
            table = table.set_column(
                at, unusable(field.name, reason), pa.nulls(len(table), pa.bool_())
            )
    return table


def _in_utc(field: Any) -> Any:
    """Labels instants as `toArrow` does. In a task Spark labels them with the session's zone."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_in_utc, field.type)))
    is_instant = pa.types.is_timestamp(field.type) and field.type.tz
    return field.with_type(pa.timestamp(field.type.unit, "UTC")) if is_instant else field


def _numbered(dataframe: DataFrame) -> DataFrame:
    """Renames the columns by number, as `mapInArrow` fails on a name with a dot or a backtick."""
    return dataframe.toDF(*(f"c{at}" for at in range(len(dataframe.columns))))


class _Passes:
    """Runs the passes over a data frame.

    Turning Spark's rows into Arrow costs more than the sums do, so it is done once and kept.
    """

    def __init__(self, dataframe: DataFrame) -> None:
        self.dataframe = dataframe
        self.packed: DataFrame | None = None
        self.parts = 0

    def ask(self, question: bytes, columns: list[str]) -> bytes:
        if self.packed is None:
            self.packed = _packed(self.dataframe, columns).cache()
            self.parts = _parts(self.packed)
        rows, parts = self.packed, self.parts
        answers = rows.mapInArrow(partial(_answer, question), _ANSWERS)
        if parts > _FEW_PARTS:
            size = math.isqrt(parts)
            groups = answers.groupBy((answers.part / size).cast("long"))
            answers = groups.applyInArrow(_merge, _ANSWERS)
        with _small_batches(self.dataframe.sparkSession):
            collected = sorted(answers.collect())
        return _native.merge([bytes(row.answer) for row in collected])

    def close(self) -> None:
        if self.packed is not None:
            self.packed.unpersist()


def _parts(dataframe: DataFrame) -> int:
    """Counts the partitions by a query, as Spark Connect has no RDD to ask."""
    numbers = dataframe.select(functions.spark_partition_id().alias("part"))
    return int(numbers.agg(functions.max("part")).collect()[0][0] or 0) + 1


@contextmanager
def _small_batches(session: SparkSession) -> Iterator[None]:
    """Makes Spark's Arrow batches small for the time being.

    A task waits for each batch to be whole, and one of Spark's usual size halves its speed.
    """
    before = session.conf.get(_BATCH_BYTES, None)
    session.conf.set(_BATCH_BYTES, 4 << 20)
    try:
        yield
    finally:
        if before is None:
            session.conf.unset(_BATCH_BYTES)
        else:
            session.conf.set(_BATCH_BYTES, before)


def _packed(dataframe: DataFrame, columns: list[str]) -> DataFrame:
    """Packs each batch of `columns` into one row. `a.b` may be a field of the struct `a`."""
    used = {
        at: name
        for at, name in enumerate(dataframe.columns)
        if any(f"{it}.".lower().startswith(f"{name}.".lower()) for it in columns)
    }
    chosen = _numbered(dataframe).select(*(f"c{at}" for at in used))
    return chosen.mapInArrow(partial(_pack, list(used.values())), "rows binary")


def _pack(names: list[str], batches: Iterable[Any]) -> Iterator[Any]:
    """Serialises batches, with strings dictionary-encoded as each pass copies the bytes often."""
    coded = pa.dictionary(pa.int16(), pa.string())
    for batch in batches:
        for start in range(0, len(batch), _MOST_CODES):
            columns = [
                it.dictionary_encode().cast(coded) if it.type == pa.string() else it
                for it in batch.slice(start, _MOST_CODES).columns
            ]
            packed, sink = pa.record_batch(columns, names), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, packed.schema) as writer:
                writer.write_batch(packed)
            yield pa.record_batch({"rows": pa.array([sink.getvalue().to_pybytes()], pa.binary())})


def _answer(question: bytes, packed: Iterable[Any]) -> Iterator[Any]:
    streams = (pa.ipc.open_stream(rows.as_buffer()) for batch in packed for rows in batch[0])
    first, context = next(streams, None), TaskContext.get()
    if first is not None and context is not None:
        batches = (batch for each in [[first], streams] for stream in each for batch in stream)
        reader, part = (
            pa.RecordBatchReader.from_batches(first.schema, batches),
            context.partitionId(),
        )
        answer = _native.answer(question, f"partition {part}", reader)
        yield pa.record_batch({"part": [part], "answer": [answer]})


def _merge(answers: Any) -> Any:
    """Merges answers in part order, so that the sum is the same whichever task ends first."""
    answers = answers.sort_by("part")
    merged = _native.merge(answers["answer"].to_pylist())
    return pa.table({"part": answers["part"][:1], "answer": [merged]})
