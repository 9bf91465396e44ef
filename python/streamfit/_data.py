"""What can be given as data, and how it reaches the engine."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Protocol

from streamfit._options import Path

_ADVICE = {
    ("pandas", "Series"): "a Series; give its .to_frame()",
    ("polars", "Series"): "a Series; give its .to_frame()",
    ("polars", "LazyFrame"): "a LazyFrame; give its .collect(), or .collect_batches() to stream it",
    ("pyspark.sql", "DataFrame"): "a Spark one; use streamfit.spark, or give its .toArrow()",
}


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Data = Path | Sequence[Path] | ArrowStream
# Paths; or a stream, and whether its batches are in memory already.
Input = list[str] | tuple[ArrowStream, bool]


def _is(data: object, module: str, *classes: str) -> bool:
    """Returns whether `data` is of one of `classes`, without importing `module`."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(data, tuple(getattr(loaded, it) for it in classes))


def as_input(data: Any) -> Input:
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if isinstance(data, list | tuple) and all(isinstance(it, str | os.PathLike) for it in data):
        return [os.fspath(path) for path in data]
    return as_stream(data)


def as_stream(data: Any) -> tuple[ArrowStream, bool]:
    # The command has no use for pyarrow, which is slow to import.
    from streamfit._frames import of_pandas, of_polars

    if _is(data, "pandas", "DataFrame"):
        return of_pandas(data)
    if _is(data, "polars", "DataFrame"):
        return of_polars(data), True
    advice = next((text for kind, text in _ADVICE.items() if _is(data, *kind)), "")
    if advice or not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            "data must be a path, a list of paths, or a table with the Arrow stream interface, "
            f"such as a pandas or Polars data frame; not {advice or type(data).__name__}"
        )
    return data, _is(data, "pyarrow", "Table", "RecordBatch")
