"""pandas and Polars data frames as Arrow."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

# A pandas frame is converted in slices of about this many values.
SLICE_VALUES = 1 << 21
# If converting a whole frame would copy more than this, it is spilled to disk.
MOST_COPIED_BYTES = 16 << 20


def unusable(name: str, reason: str) -> Any:
    """Returns a field of nulls to stand in for a column that is an error only if it is used."""
    return pa.field(name, pa.bool_(), metadata={"streamfit.unusable": reason})


def of_polars(frame: Any) -> Any:
    """Returns the frame as a table, with stand-ins for the types that only Polars can read back.

    It goes column by column, since Polars' own stream would first copy a frame of many chunks.
    """
    stand_ins = {}
    for at, (name, kind) in enumerate(frame.schema.items()):
        if str(kind) == "Null":
            stand_ins[at] = pa.field(name, pa.null())
        elif _leaves(kind) & {"Int128", "UInt128", "Object"}:
            stand_ins[at] = unusable(name, f"has the Polars type {kind}; cast it to another")
    columns = [
        pa.nulls(len(frame), stand_ins[at].type) if at in stand_ins else pa.chunked_array(column)
        for at, column in enumerate(frame)
    ]
    fields = [
        stand_ins.get(at) or pa.field(name, column.type)
        for at, (name, column) in enumerate(zip(frame.columns, columns))
    ]
    return pa.table(columns, schema=pa.schema(fields))


def _leaves(kind: Any) -> set[str]:
    """Returns the names of the plain types within a Polars type."""
    if hasattr(kind, "fields"):
        return {leaf for field in kind.fields for leaf in _leaves(field.dtype)}
    return _leaves(kind.inner) if hasattr(kind, "inner") else {str(kind)}


def of_pandas(frame: Any) -> tuple[Any, bool]:
    """Returns the frame as an Arrow stream, and whether its batches are in memory already."""
    rows = max(SLICE_VALUES // max(frame.shape[1], 1), 1)
    columns = [_plain(column) for _, column in frame.items()]
    schema = pa.schema(_field(str(name), column) for name, column in zip(frame.columns, columns))

    def parts() -> Iterator[Any]:
        for start in range(0, max(len(frame), 1), rows):
            slices = (column.iloc[start : start + rows] for column in columns)
            # A table, since a column that pandas keeps as Arrow may be in several chunks.
            yield pa.table(list(map(_array, slices, schema)), schema=schema)

    before = pa.total_allocated_bytes()
    first = next(rest := parts())
    copied = (pa.total_allocated_bytes() - before) * len(frame) / max(len(first), 1)
    batches = (batch for part in itertools.chain([first], rest) for batch in part.to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches), copied <= MOST_COPIED_BYTES


def _plain(column: Any) -> Any:
    """Converts periods to the times at which they start, and intervals to levels."""
    import pandas as pd

    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(column.dtype, pd.IntervalDtype):
        column = column.astype("category")
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical and isinstance(column.cat.categories, pd.IntervalIndex | pd.PeriodIndex):
        # One null turns whole-number bounds into floats, so the ".0" is dropped from the names.
        return column.cat.rename_categories(lambda it: re.sub(r"\.0(?=[,)\]])", "", str(it)))
    return column


def _field(name: str, column: Any) -> Any:
    # pandas has floats of NaN for a column with no values, whatever it would hold.
    if column.dtype.kind == "f" and column.iloc[:1].isna().any() and column.isna().all():
        return pa.field(name, pa.null())
    try:
        if column.dtype != object:
            return pa.field(name, pa.array(column.iloc[:0]).type)
        # Objects may be of any mix of types, which only converting them all shows.
        kind = pa.infer_type(column.to_numpy(), from_pandas=True)
        for start in range(0, len(column), 1 << 14):
            pa.array(column.iloc[start : start + (1 << 14)], kind)
        return pa.field(name, kind)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        return unusable(name, f"cannot be converted to Arrow: {error}")


def _array(column: Any, field: Any) -> Any:
    if field.metadata or field.type == pa.null():
        return pa.nulls(len(column), field.type)
    return pa.array(column, field.type)
