"""Estimators for scikit-learn.

`X` is an array of numbers, or a data frame, whose strings become levels. NaN is a missing value.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import streamfit
from streamfit._data import as_stream
from streamfit._options import Strength

__all__ = ["Classifier", "Regressor"]

_TARGET, _WEIGHT = "(target)", "(weight)"
_POSITIVE_FAMILIES = ("poisson", "quasipoisson", "negative-binomial", "gamma", "tweedie")


def _formula_options(formula: str, columns: list[str]) -> dict[str, Any]:
    """Returns the options that fit `y` by `formula`. A name on its left side stands for `y`."""
    options = {}
    if left := re.match(r"\s*(?:([\w.]+)|`([^`]+)`)?\s*~", formula):
        name, formula = left[1] or left[2], formula[left.end() :]
        # If `X` still holds the target, a dot must not make it a feature.
        options = {"exclude": [name]} if name in columns else {}
    elif re.match(r"[^'\"`]*~", formula):
        raise ValueError("the left side of formula stands for y, so it is a name or is left out")
    return {**options, "formula": f"`{_TARGET}` ~ {formula}"}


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
        names = table.column_names
        table = table.append_column(_TARGET, pa.array(np.asarray(y, np.float64)))
        options = self.get_params() | fixed
        if options["formula"] is None:
            # Each column is a feature, or else is refused.
            features = [it for it in names if it != options["fold_by"]]
            options |= {"target": _TARGET, "features": features}
        else:
            options |= _formula_options(options["formula"], names)
        options.pop("class_weight", None)
        if weights is not None:
            table, options["weight"] = table.append_column(_WEIGHT, pa.array(weights)), _WEIGHT
        if (intercept := options.pop("fit_intercept")) not in (True, False):
            raise ValueError(f"fit_intercept must be True or False, not {intercept!r}")
        options["no_intercept"] = not intercept
        try:
            self.model_ = streamfit.train(table, quiet=True, **options)
        except streamfit.RejectedError as error:
            warnings.warn(str(error), ConvergenceWarning, stacklevel=3)
            self.model_ = error.model
        estimates, classes = self.model_.coefficients, self.model_.classes

        def estimate(name: str) -> Any:
            """Returns a coefficient, or one for each class. A reference class has 0."""
            if not classes:
                return estimates.get(name, 0.0)
            return np.array([estimates.get((str(it), name), 0.0) for it in classes])

        # A column has a slope if that is the only term that it is in.
        terms = {it[1] if classes else it for it in estimates}
        has_slope = terms if options["formula"] is None else self._lone_slopes(names, terms)
        # One whose whole effect comes from being missing must not pass for having none.
        is_flag = {it for it in names if not np.any(estimate(it)) and f"{it}[missing]" in terms}
        has_slope -= is_flag
        coef = [
            estimate(it) if it in has_slope else self._spread(it, table, weights) for it in names
        ]
        self.coef_names_ = np.array(names, object)
        self.coef_: Any = np.array(coef).T
        self.intercept_: Any = np.float64(estimate("(intercept)"))
        return self

    def _lone_slopes(self, names: list[str], terms: set[str]) -> set[str]:
        def is_lone(name: str) -> bool:
            own = self.model_._of_column(name)
            used = {it["name"] for it in own.summary()["coefficients"]} if own else set()
            return used - {"(intercept)", f"{name}[missing]"} == {name}

        return {it for it in names if it in terms and is_lone(it)}

    def _spread(self, column: str, table: Any, weights: Any) -> Any:
        """Returns the standard deviation of a column's effect over the training rows."""
        own, classes = self.model_._of_column(column), self.model_.classes
        if own is None:
            return np.zeros(len(classes)) if classes else 0.0
        effects = self._scores(own, table, is_linear=True)
        if classes:
            # As with slopes, effects are measured from the first class, unless there is a penalty.
            is_penalised = self.l1 != 0 or self.l2 != 0
            effects = effects - (effects.mean(axis=1) if is_penalised else effects[:, 0])[:, None]
        mean = np.average(effects, axis=0, weights=weights)
        return np.sqrt(np.average((effects - mean) ** 2, axis=0, weights=weights))

    def _scores(self, model: streamfit.Model, table: Any, is_linear: bool) -> NDArray[np.float64]:
        limits: Any = {name: getattr(self, name) for name in ["threads", "memory_limit"]}
        scores = model._scores(table, limits | {"quiet": True}, is_linear)
        return scores.reshape(-1, len(classes)) if (classes := model.classes) else scores

    def _predict(self, X: Any, is_linear: bool = False) -> NDArray[np.float64]:
        check_is_fitted(self)
        return self._scores(self.model_, self._table(X, reset=False), is_linear)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class Regressor(RegressorMixin, _Estimator):
    """A linear model or a GLM. The parameters are the options of `streamfit.train`.

    After `fit` it has `model_`, `intercept_`, and in `coef_` an entry for each column of `X`: its
    slope, or else the standard deviation of its effect over the training rows.
    """

    def __init__(
        self,
        *,
        family: str = "gaussian",
        power: float | None = None,
        delta: float | None = None,
        quantile: float | None = None,
        theta: float | None = None,
        formula: str | None = None,
        l1: Strength = 0.0,
        l2: Strength = 0.0,
        folds: int | None = None,
        fold_by: str | None = None,
        fit_intercept: bool = True,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_levels: int | None = None,
        solver: str | None = None,
        epochs: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.family, self.power, self.delta = family, power, delta
        self.quantile, self.theta = quantile, theta
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.formula, self.folds, self.fold_by = formula, folds, fold_by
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
        tags.target_tags.positive_only = self.family in _POSITIVE_FAMILIES
        return tags


class Classifier(ClassifierMixin, _Estimator):
    """Logistic regression for any number of classes. It is unpenalised unless `l1` or `l2` is given.

    After `fit` it has what `Regressor` has, for the log odds of the second of `classes_`. With more
    than two classes the fit is multinomial, and `coef_` and `intercept_` have a row for each.
    `class_weight` is a weight for each class, or "balanced", as in scikit-learn.
    """

    def __init__(
        self,
        *,
        class_weight: Mapping[Any, float] | str | None = None,
        formula: str | None = None,
        l1: Strength = 0.0,
        l2: Strength = 0.0,
        folds: int | None = None,
        fold_by: str | None = None,
        fit_intercept: bool = True,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_levels: int | None = None,
        solver: str | None = None,
        epochs: int | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        threads: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.class_weight = class_weight
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.formula, self.folds, self.fold_by = formula, folds, fold_by
        self.categorical, self.text, self.max_levels = categorical, text, max_levels
        self.solver, self.epochs, self.tolerance, self.seed = solver, epochs, tolerance, seed
        self.threads, self.memory_limit = threads, memory_limit

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        table, y = self._table(X, reset=True), self._target(y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = self._weights(sample_weight, len(y))
        if self.class_weight is not None:
            of_classes = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weights
            )
            weights = np.nan_to_num(of_classes, posinf=0)[codes] * (
                1 if weights is None else weights
            )
        self._present = np.unique(codes if weights is None else codes[weights != 0])
        if len(self._present) < 2:
            raise ValueError("y has only one class in the rows that count")
        if len(self.classes_) == 2:
            return self._fit(table, codes, weights, family="binomial")
        self._fit(table, codes, weights, family="multinomial")
        # A class whose rows all have no weight is not in the model, and is never predicted.
        self.coef_ = self._with_absent(self.coef_.T, 0).T
        self.intercept_ = self._with_absent(self.intercept_, -np.inf)
        return self

    def _with_absent(self, values: Any, filler: float) -> NDArray[np.float64]:
        whole = np.full((*values.shape[:-1], len(self.classes_)), filler, np.float64)
        whole[..., self._present] = values
        return whole

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Returns the log odds of the second class, or with more the log probability of each."""
        scores = self._predict(X, is_linear=True)
        return scores if len(self.classes_) == 2 else self._with_absent(scores, -np.inf)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scores = self.decision_function(X)
        return np.exp(-np.logaddexp(0, np.c_[scores, -scores]) if scores.ndim == 1 else scores)

    def predict(self, X: Any) -> NDArray[Any]:
        scores = self.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[best])
