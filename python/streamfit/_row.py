"""The values of one row that are not plain numbers, strings or lists."""

import datetime
import decimal
from collections.abc import Mapping
from typing import Any

from streamfit._errors import DataError

_WALL = datetime.datetime(1970, 1, 1)
_UTC = _WALL.replace(tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)


def _refusal(column: str, problem: str) -> DataError:
    error = DataError(f'column "{column}" {problem}')
    error.column = column
    return error


def field(row: Mapping[str, Any], column: str) -> Any:
    """Returns a column that is no key of `row`, if it is a field of a struct: `a.b`."""
    inner: Any = row
    name = ""
    for part in column.split("."):
        name += part
        if inner is None:
            return None
        if isinstance(inner, Mapping) and name in inner:
            inner, name = inner[name], ""
        else:
            name += "."
    if name:
        raise _refusal(column, "is not in the row; for a missing value, give None")
    return inner


def plain(value: Any, column: str) -> tuple[str, Any]:
    """Returns the kind of time that `value` is and its number, or else "" and a plain value."""
    # pandas need not be installed, so its two nulls are known by name.
    if type(value).__name__ in ("NAType", "NaTType"):
        return "", None
    if isinstance(value, datetime.datetime):
        if value.utcoffset() is None:
            return "wall", (value - _WALL) // _MICROSECOND
        return "instant", (value - _UTC) // _MICROSECOND
    if isinstance(value, datetime.date):
        return "date", (value - _WALL.date()).days
    if isinstance(value, decimal.Decimal):
        return "", int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, tuple | set | frozenset):
        return "", list(value)
    if str(getattr(value, "dtype", "")) == "datetime64[ns]":
        value = value.astype("datetime64[us]")
    # These are how NumPy and pyarrow give their values.
    for method in ("tolist", "as_py"):
        if hasattr(value, method) and type(own := getattr(value, method)()) is not type(value):
            return "", own
    raise _refusal(column, f"is a {type(value).__name__}, which no model can use")
