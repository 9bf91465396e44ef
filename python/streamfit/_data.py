"""What can be given as data, and how it reaches the engine."""

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from streamfit._errors import DataError
from streamfit._options import Path

# A pandas frame is converted in slices of about this many values.
SLICE_VALUES = 1 << 21
# If converting all of it would copy more than this, it goes through the spill.
MOST_COPIED_BYTES = 16 << 20


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Data = Path | Sequence[Path] | ArrowStream
# Paths; or a stream, and whether its batches are in memory already.
Input = list[str] | tuple[ArrowStream, bool]


def _is(data: object, module: str, *classes: str) -> bool:
    """Without importing the module."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, it) for it in classes))


def as_input(data: Any) -> Input:
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if _is(data, "pandas", "DataFrame"):
        return _of_pandas(data)
    if hasattr(data, "__arrow_c_stream__"):
        return data, _is(data, "pyarrow", "Table", "RecordBatch") or _is(
            data, "polars", "DataFrame"
        )
    if isinstance(data, list | tuple) and all(isinstance(it, str | os.PathLike) for it in data):
        return [os.fspath(path) for path in data]
    raise TypeError(
        "data must be a path, a list of paths, or a table with the Arrow stream interface, "
        f"such as a pandas or Polars data frame; not {type(data).__name__}"
    )


def _of_pandas(frame: Any) -> Input:
    import pyarrow as pa

    frame, rows = frame.copy(deep=False), max(SLICE_VALUES // max(frame.shape[1], 1), 1)
    frame.columns = [str(name) for name in frame.columns]

    def parts() -> Iterator[Any]:
        for start in range(0, max(len(frame), 1), rows):
            # A table, since a column that pandas keeps as Arrow may be in several chunks.
            yield pa.Table.from_pandas(frame.iloc[start : start + rows], schema, False, 1)

    try:
        # Given rows, it would convert each column of objects whole to learn its type.
        schema = pa.Schema.from_pandas(frame.iloc[:0], False)
        for at, (name, column) in enumerate(frame.items()):
            if column.dtype == object:
                kind = pa.infer_type(column.to_numpy(), from_pandas=True)
                schema = schema.set(at, pa.field(name, kind))
        before = pa.total_allocated_bytes()
        first = next(rest := parts())
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"<data>: cannot convert it to Arrow: {error}") from error
    copied = (pa.total_allocated_bytes() - before) * len(frame) / max(len(first), 1)
    batches = (batch for part in itertools.chain([first], rest) for batch in part.to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches), copied <= MOST_COPIED_BYTES
