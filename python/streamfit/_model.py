"""Training, and the fitted model."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Unpack

from streamfit import _native
from streamfit._data import Data, Input, as_input
from streamfit._errors import OptionsError, RejectedError
from streamfit._options import (
    EvaluateOptions,
    ExportOptions,
    Path,
    PredictOptions,
    TrainOptions,
    flags,
    text,
)
from streamfit._progress import Reporter
from streamfit._shown import Shown

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray


class Model:
    """A fitted linear model or GLM, from `train` or `load`. It can be pickled."""

    _fit: _native.Model
    report: dict[str, Any] | None
    """The fields of `streamfit train --json`, or `None` for a model that was loaded."""

    def __init__(self) -> None:
        raise TypeError("a Model comes from streamfit.train or streamfit.load")

    @property
    def coefficients(self) -> dict[Any, float]:
        """The estimate of each coefficient by its name, in the columns' own units.

        With classes or groups, each key is a pair: the class or the group, and the name.
        """

        def key(it: dict[str, Any]) -> Any:
            return next(((it[of], it["name"]) for of in ("class", "group") if of in it), it["name"])

        return {key(it): it["estimate"] for it in self.summary()["coefficients"]}

    @property
    def classes(self) -> list[Any]:
        """The labels of a multinomial's classes, in order. Any other model has none."""
        return list(self._labels)

    def predict(self, data: Data, **options: Unpack[PredictOptions]) -> "NDArray[Any]":
        """Returns the expected target of each row, in order. NaN stands for null.

        With `interval`, each row has three numbers: that prediction, and its lower and upper end.
        For a multinomial it returns the likeliest class, and `None` stands for null.
        """
        import numpy as np

        if not (classes := self.classes):
            scores = self._scores(data, options, is_linear=False)
            return scores.reshape(-1, 3) if options.get("interval") else scores
        chances = self.predict_proba(data, **options)
        labels, is_null = np.array(classes)[chances.argmax(axis=1)], np.isnan(chances[:, 0])
        return np.where(is_null, np.array(None), labels) if is_null.any() else labels

    def predict_proba(self, data: Data, **options: Unpack[PredictOptions]) -> "NDArray[np.float64]":
        """Returns a multinomial's probabilities, with a column for each of `classes`."""
        if not self.classes:
            raise OptionsError("predict_proba is for a multinomial; use predict")
        return self._scores(data, options, is_linear=False).reshape(-1, len(self.classes))

    def predict_row(self, row: Mapping[str, Any], *, rate: bool = False) -> Any:
        """Returns what `predict` does for one row, in microseconds, and with no warnings."""
        scorer = self._rate_scorer if rate else self._scorer
        if not self._labels:
            return scorer.predict(row)
        chances = scorer.probabilities(row)
        return None if chances is None else self._labels[chances.index(max(chances))]

    def predict_proba_row(self, row: Mapping[str, Any]) -> list[float] | None:
        """Returns a multinomial's probability of each of `classes`, for one row."""
        return self._scorer.probabilities(row)

    @cached_property
    def _scorer(self) -> _native.Scorer:
        return self._fit.scorer(False)

    @cached_property
    def _rate_scorer(self) -> _native.Scorer:
        return self._fit.scorer(True)

    @cached_property
    def _labels(self) -> list[Any]:
        return list(json.loads(self._fit.classes()))

    def _scores(
        self, data: Data, options: PredictOptions, is_linear: bool
    ) -> "NDArray[np.float64]":
        import numpy as np

        given = flags(options, PredictOptions)
        with Reporter(options.get("quiet", False)) as reporter:
            return np.frombuffer(self._fit.predict(as_input(data), given, is_linear, reporter))

    def _of_column(self, column: str) -> "Model | None":
        """Returns the model with only the terms that use `column`, if there are any."""
        fit = self._fit.of_column(column)
        return None if fit is None else _model(fit, None)

    def evaluate(self, data: Data, **options: Unpack[EvaluateOptions]) -> dict[str, Any]:
        """Measures the model on `data`, and returns the fields of `streamfit evaluate --json`."""
        given = flags(options, EvaluateOptions)
        with Reporter(options.get("quiet", False)) as reporter:
            fields = json.loads(self._fit.evaluate(as_input(data), given, reporter))
        warnings = [{"code": it.code, "message": str(it)} for it in reporter.warnings]
        return dict(fields, warnings=warnings)

    def summary(self, *, levels: str | None = None) -> dict[str, Any]:
        """Returns the coefficients, with any standard errors, and how the fit went.

        With `levels`, the coefficients are the levels of that shrunk or absorbed term.
        """
        return Shown.of(*self._fit.summary(levels))

    def diff(self, other: "Model") -> dict[str, Any]:
        """Returns what changed from this model to `other`: the fields of `streamfit diff --json`."""
        return Shown.of(*self._fit.diff(other._fit))

    def table(self) -> "pa.Table":
        """Returns the rating table: every effect, with reference levels and fall-backs."""
        import pyarrow as pa

        rows = json.loads(self._fit.table())
        members = [it for it in ("class", "group") if rows and it in rows[-1]]
        fields = [(it, pa.string()) for it in ("term", "level")]
        fields += [(it, pa.float64()) for it in ("estimate", "relativity", "weight")]
        return pa.Table.from_pylist(rows, pa.schema(fields + [(it, pa.string()) for it in members]))

    def export(
        self, format: Literal["sql", "onnx", "table"], path: Path, **options: Unpack[ExportOptions]
    ) -> None:
        """Writes the model for another program, as `streamfit export` does."""
        self._fit.export(path, [f"--format={format}", *flags(options, ExportOptions)])

    def covariance(self) -> "NDArray[np.float64]":
        """Returns the covariance matrix of `coefficients`, in their order.

        It is NaN for a coefficient with no standard error. With groups, it is the pooled fit's.
        """
        import numpy as np

        return np.array(self._fit.covariance())

    def save(self, path: Path) -> None:
        """Writes the file that the command reads. It is replaced whole or not at all."""
        self._fit.save(path)

    def __repr__(self) -> str:
        summary = self.summary()
        about = f"{summary['family']} model of {summary['target']!r}"
        return f"<streamfit {about}, with {len(summary['coefficients']):,} coefficients>"

    def __getstate__(self) -> dict[str, Any]:
        return {"file": self._fit.text(), "report": self.report}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._fit, self.report = _native.Model.parse(state["file"]), state["report"]


def _model(fit: _native.Model, report: dict[str, Any] | None) -> Model:
    model = Model.__new__(Model)
    model._fit, model.report = fit, report
    return model


def load(path: Path) -> Model:
    """Reads a model file, from this release or any earlier one."""
    return _model(_native.Model.load(path), None)


def train(data: Data, target: str | None = None, **options: Unpack[TrainOptions]) -> Model:
    """Fits a linear model or a GLM.

    `data` is a path, a list of paths, or anything with the Arrow stream interface. The options
    are those of `streamfit train --help`, in snake case. With `model=PATH` the run is locked,
    checkpointed and published as the command's is.
    """
    given = arguments(target, options)
    with Reporter(options.get("quiet", False)) as reporter:
        return accepted(_native.train(as_input(data), *given, reporter))


def arguments(
    target: str | None, options: TrainOptions
) -> tuple[list[str], Path | None, Input | None]:
    """Returns the flags, the model's path and the validation rows."""
    if target is None and options.get("formula") is None:
        raise OptionsError("give a target or a formula")
    given = flags(options, TrainOptions)
    if target is not None:
        given.append(f"--target={text('target', target, str)}")
    validate = options.get("validate")
    return given, options.get("model"), None if validate is None else as_input(validate)


def accepted(outcome: tuple[_native.Model, str, str | None]) -> Model:
    fit, report, rejection = outcome
    model = _model(fit, json.loads(report))
    if rejection is not None:
        error = RejectedError(rejection)
        error.model = model
        raise error
    return model
