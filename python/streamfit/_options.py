"""The command line's options, in snake case."""

import datetime
import math
import numbers
import os
from collections.abc import Collection, Hashable, Mapping, Sequence, Sized
from typing import Any, Literal, TypedDict, get_args

from streamfit._errors import OptionsError

Path = str | os.PathLike[str]
Names = Sequence[str]
Duration = str | float | datetime.timedelta
Strength = float | Literal["auto"]
_COLUMNS = ("target", "weight", "offset", "exposure", "by", "fold_by")


class ReadOptions(TypedDict, total=False):
    where: str | None
    table_version: int | None
    skip_bad_files: bool
    s3_instance_credentials: bool
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    quoting: Literal["double", "backslash", "none"]
    header_line: int | None
    null: Names | None
    date_format: str | None
    threads: int | None
    memory_limit: int | str | None
    temp_dir: Path | None
    allow: Names | None
    deny: Names | None
    quiet: bool


class PredictOptions(ReadOptions, total=False):
    rate: bool
    interval: Literal["confidence", "prediction"] | None
    level: float | None


class EvaluateOptions(ReadOptions, total=False):
    by: str | None


class ExportOptions(TypedDict, total=False):
    dialect: Literal["duckdb", "sqlite", "postgres", "spark"] | None
    rate: bool


class TrainOptions(ReadOptions, total=False):
    formula: str | None
    model: Path | None
    features: Names | None
    exclude: Names | None
    categorical: Names | None
    no_intercept: bool
    missing: Literal["indicator", "drop", "error"]
    max_levels: int | None
    hash_bits: int | None
    text: Names | None
    family: Literal[
        "gaussian",
        "binomial",
        "poisson",
        "gamma",
        "tweedie",
        "huber",
        "quasipoisson",
        "negative-binomial",
        "quantile",
        "multinomial",
    ]
    power: float | None
    delta: float | None
    quantile: float | None
    theta: float | None
    link: Literal["logit", "probit", "cloglog"] | None
    by: str | None
    positive: str | float | None
    weight: str | None
    offset: str | None
    exposure: str | None
    l1: Strength
    l2: Strength
    folds: int | None
    fold_by: str | None
    no_standardize: bool
    std_errors: Literal["classical", "hc1"]
    cluster: Names | None
    solver: Literal["sgd", "gd", "newton"]
    epochs: int | None
    tolerance: float | None
    batch_size: int | Literal["full"] | None
    learning_rate: float | None
    schedule: Literal["constant", "inverse-time", "inverse-sqrt", "exponential"]
    decay: float | None
    stop_gradient: float | None
    stop_loss_change: float | None
    max_steps: int | None
    seed: int
    no_shuffle: bool
    warm_start: Path | None
    update: Path | None
    discount: float | None
    cache: Path | None
    holdout: float | None
    validate: Any
    validate_where: str | None
    patience: int | None
    max_loss_increase: float | None
    max_loss: float | None
    min_validation_rows: int | None
    accept_data: bool
    report: Path | None
    history: Path | None
    history_keep: int | None
    checkpoint: Path | None
    checkpoint_every: Duration | None
    no_checkpoint: bool
    max_time: Duration | None


def flags(options: Mapping[str, Any], known: type) -> list[str]:
    """Returns `options` as command-line flags, leaving out `model`, `validate` and `quiet`."""
    found = []
    for name, value in options.items():
        kind, flag = known.__annotations__.get(name), "--" + name.replace("_", "-")
        if kind is None:
            raise OptionsError(_unknown(name, known))
        if name == "validate" and isinstance(value, numbers.Real):
            raise OptionsError("validate takes rows; for a fraction of the data, give holdout")
        if value is None or name in ("model", "validate", "quiet"):
            continue
        if kind is bool:
            if not isinstance(value, Hashable) or value not in (True, False):
                raise OptionsError(f"{name} must be True or False, not {value!r}")
            found += [flag] if value else []
        elif kind == Names | None and not isinstance(value, str):
            if not isinstance(value, Collection):
                raise OptionsError(f"{name} must be a list, not {type(value).__name__}")
            if name == "features" and len(value) == 0:
                raise OptionsError("features is empty")
            # An empty field is null whatever else is.
            items = [""] if name == "null" and len(value) == 0 else value
            found += [f"{flag}={item}" for item in items]
        else:
            found.append(f"{flag}={text(name, value, kind)}")
    return found


def text(name: str, value: Any, kind: Any) -> str:
    if isinstance(value, Sized) and not isinstance(value, str):
        wanted = "a column's name" if name in _COLUMNS else "one value"
        raise OptionsError(f"{name} must be {wanted}, not {type(value).__name__}")
    if isinstance(value, float) and value.is_integer() and int in (kind, *get_args(kind)):
        return str(int(value))
    if kind == Duration | None and not isinstance(value, str):
        seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
        if not math.isfinite(seconds):
            raise OptionsError(f"{name} must be finite, or None")
        return f"{round(1000 * seconds)}ms"
    if isinstance(value, bool):
        return str(value).lower()
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _unknown(name: str, known: type) -> str:
    import difflib

    nearest = difflib.get_close_matches(name, known.__annotations__, 1)
    return f"there is no option {name!r}" + "".join(f"; did you mean {it!r}?" for it in nearest)
