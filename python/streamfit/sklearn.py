"""Estimators for scikit-learn.

`X` is an array of numbers, or a data frame, whose strings become levels. NaN is a missing value.
"""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import streamfit
from streamfit._data import as_stream

__all__ = ["Classifier", "Regressor"]

_TARGET, _WEIGHT = "(target)", "(weight)"


class _Estimator(BaseEstimator):
    def _table(self, X: Any, reset: bool) -> Any:
        """Returns `X` as an Arrow table, its columns matched by position and named as in `fit`."""
        if hasattr(type(X), "columns"):
            table = pa.table(as_stream(X)[0])
            validate_data(self, X, reset=reset, skip_check_array=True)
            # A column with no values needs a type to be a feature.
            for at, own in enumerate(getattr(X, "dtypes", table.schema.types) if reset else []):
                if table[at].type == pa.null():
                    kind = pa.float64() if getattr(own, "kind", None) == "f" else pa.string()
                    table = table.set_column(at, table.column_names[at], table[at].cast(kind))
        else:
            kinds = [np.float64, np.float32]
            X = validate_data(self, X, reset=reset, dtype=kinds, ensure_all_finite="allow-nan")
            table = pa.table(list(np.ascontiguousarray(X.T)), names=[""] * X.shape[1])
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(table.num_columns)])
        return table.rename_columns(list(names))

    def _target(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)

    def _weights(self, sample_weight: ArrayLike | None, rows: int) -> Any:
        if sample_weight is None:
            return None
        weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64)
        if weights.shape != (rows,):
            raise ValueError(f"sample_weight has the shape {weights.shape}, not ({rows},)")
        if not weights.any():
            raise ValueError("sample_weight is zero in every row")
        return weights

    def _fit(self, table: Any, y: ArrayLike, weights: Any, **fixed: Any) -> Self:
        check_consistent_length(table, y)
        # Each column is a feature, or else is refused.
        names = table.column_names
        table = table.append_column(_TARGET, pa.array(np.asarray(y, np.float64)))
        options = self.get_params() | fixed | {"features": names}
        if weights is not None:
            table, options["weight"] = table.append_column(_WEIGHT, pa.array(weights)), _WEIGHT
        if (intercept := options.pop("fit_intercept")) not in (True, False):
            raise ValueError(f"fit_intercept must be True or False, not {intercept!r}")
        options["no_intercept"] = not intercept
        try:
            self.model_ = streamfit.train(table, _TARGET, quiet=True, **options)
        except streamfit.RejectedError as error:
            warnings.warn(str(error), ConvergenceWarning, stacklevel=3)
            self.model_ = error.model
        terms = list(self.model_.summary()["coefficients"])
        self.intercept_ = terms.pop(0)["estimate"] if intercept else 0.0
        numbers = {it["name"] for it in terms}
        numbers |= {it.name for it in table.schema if pa.types.is_nested(it.type)}
        left_out = {f"{name}[missing]" for name in numbers} - set(names)
        terms = [it for it in terms if it["name"] not in left_out]
        self.coef_ = np.array([it["estimate"] for it in terms], np.float64)
        self.coef_names_ = np.array([it["name"] for it in terms], object)
        return self

    def _predict(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        limits = {name: getattr(self, name) for name in ["threads", "memory_limit"]}
        return self.model_.predict(self._table(X, reset=False), quiet=True, **limits)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Regressor(RegressorMixin, _Estimator):
    """A linear model or a GLM. The parameters are the options of `streamfit.train`.

    After `fit` it has `model_`, `intercept_`, and in `coef_` an estimate for each column of numbers
    and each level, which `coef_names_` names.
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        power: float | None = None,
        delta: float | None = None,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_levels: int | None = None,
        solver: str = "sgd",
        epochs: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.family, self.power, self.delta = family, power, delta
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.categorical, self.text, self.max_levels = categorical, text, max_levels
        self.solver, self.epochs, self.tolerance, self.seed = solver, epochs, tolerance, seed
        self.threads, self.memory_limit = threads, memory_limit

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        table, y = self._table(X, reset=True), self._target(y)
        return self._fit(table, y, self._weights(sample_weight, len(y)))

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family in ("poisson", "gamma", "tweedie")
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """Logistic regression for two classes. It is unpenalised unless `l1` or `l2` is given.

    After `fit` it has what `Regressor` has, for the log odds of the second of `classes_`.
    """

    def __init__(
        self,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_levels: int | None = None,
        solver: str = "sgd",
        epochs: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.categorical, self.text, self.max_levels = categorical, text, max_levels
        self.solver, self.epochs, self.tolerance, self.seed = solver, epochs, tolerance, seed
        self.threads, self.memory_limit = threads, memory_limit

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        table, y = self._table(X, reset=True), self._target(y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError("Only binary classification is supported. See OneVsRestClassifier.")
        weights = self._weights(sample_weight, len(y))
        if len(np.unique(codes if weights is None else codes[weights != 0])) < 2:
            raise ValueError("y has only one class in the rows that count")
        return self._fit(table, codes, weights, family="binomial")

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        second = self._predict(X)
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> NDArray[Any]:
        is_second = self._predict(X) > 0.5
        return np.asarray(self.classes_[is_second.astype(int)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
