import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamfit.sklearn import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")

EXPECTED_FAILURES = {
    "Classifier()": {
        "check_sample_weight_equivalence_on_dense_data": (
            "the check's three classes are separated, so without a penalty they have no optimum"
        )
    },
    "Classifier(l2=0.01)": {
        "check_sample_weight_equivalence_on_dense_data": (
            "sgd stops within 0.05 standard errors of the optimum, and the check wants 7 digits"
        )
    },
}


@parametrize_with_checks(
    [
        Regressor(),
        Regressor(solver="newton"),
        Classifier(),
        Classifier(l2=0.01),
        Classifier(l2=0.01, solver="newton"),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(repr(estimator), {}),
    xfail_strict=True,
)
def test_check_estimator(estimator, check):
    check(estimator)


def rows(count=2000):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 3)) * [1, 10, 0.1]
    return X, X @ [0.5, 0.05, -3], random


def test_the_coefficients_are_those_of_scikit_learns_own_models():
    X, eta, random = rows()
    weights, exact = random.uniform(0.5, 2, len(X)), {"solver": "newton-cholesky", "tol": 1e-10}
    for ours, theirs, y in [
        (Regressor(), LinearRegression(), eta + random.normal(size=len(X))),
        (
            Regressor(family="poisson"),
            PoissonRegressor(alpha=0, **exact),
            random.poisson(np.exp(eta)),
        ),
        (
            Classifier(),
            LogisticRegression(C=np.inf, **exact),
            np.where(eta > random.logistic(size=len(X)), "y", "n"),
        ),
    ]:
        ours.set_params(solver="newton").fit(X, y, weights)
        theirs.fit(X, y, weights)
        np.testing.assert_allclose(ours.coef_, np.ravel(theirs.coef_), rtol=1e-6)
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)


def test_a_grid_search_over_a_pipeline_picks_the_weak_penalty():
    X, eta, random = rows()
    for estimator, y in [(Regressor(), eta), (Classifier(), eta > random.logistic(size=len(X)))]:
        pipeline = make_pipeline(StandardScaler(), estimator)
        name = pipeline.steps[-1][0] + "__l1"
        search = GridSearchCV(pipeline, {name: [10, 1e-4]}, n_jobs=2, error_score="raise").fit(X, y)
        assert search.best_params_ == {name: 1e-4}
        assert (pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)).all()


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_may_hold_strings_and_missing_values(library):
    X = library.DataFrame({"x": [1.0, 2, None, 4, 5, 7], "k": ["a", "b", "a", "b", "a", "b"]})
    fitted = Regressor().fit(X, [3, 15, 0, 19, 11, 25])
    assert list(fitted.coef_names_) == ["x", "k"]
    np.testing.assert_allclose([fitted.intercept_, *fitted.coef_], [1, 2, 5], atol=1e-9)
    assert fitted.model_.coefficients["x[missing]"] == pytest.approx(-1)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_coef_lines_up_with_columns_of_numbers(convert):
    X, eta, _ = rows()
    X = np.column_stack([np.full(len(X), np.nan), X])
    eta[:9] -= 0.5 * X[:9, 1]
    X[:9, 1] = np.nan
    np.testing.assert_allclose(Regressor().fit(convert(X), eta).coef_, [0, 0.5, 0.05, -3])


@pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
@pytest.mark.parametrize("text", [None, ["note"]])
def test_a_column_of_strings_may_be_empty_in_training(text):
    X = pd.DataFrame({"x": np.arange(200.0), "note": None})
    fitted = Regressor(text=text).fit(X, 2 * X["x"])
    assert fitted.predict(X.assign(note="a"))[100] == pytest.approx(200, rel=1e-2)


@pytest.mark.filterwarnings("ignore::streamfit.StreamfitWarning")
def test_coef_has_every_column_however_it_is_named_or_nested():
    X, eta, _ = rows()
    lists = [None, *X[1:, :2].tolist()]
    frame = pd.DataFrame({"a": X[:, 2], "a[missing]": X[:, 2] ** 2, "o": lists})
    assert list(Regressor().fit(frame, eta).coef_names_) == ["a", "a[missing]", "o"]


def test_a_selector_picks_the_columns_that_matter_among_strings():
    random = np.random.default_rng(0)
    X = pd.DataFrame({it: random.choice(list("abcdef"), 2000) for it in ["junk", "kind"]})
    X = X.assign(noise=random.normal(size=2000), size=random.normal(size=2000))
    y = 4 * (X["kind"] < "d") + 2 * X["size"] + random.normal(size=2000)
    assert list(SelectFromModel(Regressor()).fit(X, y).get_feature_names_out()) == ["kind", "size"]


def test_no_column_is_left_out_unsaid():
    X = pd.DataFrame({"x": [1.0, 2, 4], "day": pd.date_range("2020-01-01", periods=3)})
    with pytest.raises(ValueError, match='"day" holds timestamps'):
        Regressor().fit(X, [1, 2, 3])


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3, "b": 1, "c": 0.5}])
def test_many_classes_and_their_weights_give_scikit_learns_fit(class_weight):
    X, eta, random = rows()
    y = np.array(["a", "b", "c"])[np.digitize(eta + random.logistic(size=len(X)), [-1.5, 0])]
    ours = Classifier(solver="newton", class_weight=class_weight).fit(X, y)
    exact = {"solver": "newton-cholesky", "tol": 1e-10, "C": np.inf}
    theirs = LogisticRegression(class_weight=class_weight, **exact).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=1e-6)
    np.testing.assert_allclose(ours.coef_, theirs.coef_ - theirs.coef_[0], atol=1e-6)
    assert ours.decision_function(X).shape == (len(X), 3)
    assert (ours.predict(X) == theirs.predict(X)).all()


@pytest.mark.parametrize("left", ["", "~", "y ~"])
def test_a_formula_is_fitted_to_y_whatever_its_left_side_calls_it(left):
    X, _, random = rows()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    y = np.sin(2 * frame.a) + frame.b + 0.1 * random.normal(size=len(X))
    given = frame.assign(y=y) if "y" in left else frame
    fitted = Regressor(formula=f"{left} . - a + s(a, k=20)").fit(given, y)
    np.testing.assert_allclose(fitted.coef_[:2], [np.std(np.sin(2 * frame.a)), 1], rtol=0.05)
    assert np.std(fitted.predict(given) - y) == pytest.approx(0.1, rel=0.1)
    with pytest.raises(ValueError, match="left side"):
        Regressor(formula="log(y) ~ a").fit(frame, y)


def test_an_automatic_lasso_has_the_strength_of_scikit_learns_cross_validation():
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(300, 40))).add_prefix("x")
    y, folds = frame.x0 - frame.x1 + random.normal(size=300), np.arange(300) % 5
    ours = Regressor(l1="auto", fold_by="fold").fit(frame.assign(fold=folds), y).model_.summary()
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Lasso(tol=1e-10)),
        {"lasso__alpha": [it["l1"] for it in ours["path"]]},
        cv=PredefinedSplit(folds),
        scoring="neg_mean_squared_error",
    ).fit(frame, y)
    losses = -search.cv_results_["mean_test_score"]
    np.testing.assert_allclose([it["loss"] for it in ours["path"]], losses, rtol=1e-5)
    assert ours["l1"] == search.best_params_["lasso__alpha"]


def test_absorbed_effects_are_those_of_train_though_x_holds_the_target():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "firm": random.integers(10, size=200)})
    frame["y"] = 2 * frame.x + frame.firm + random.normal(size=200)
    ours = Regressor(formula="y ~ . | firm").fit(frame, frame.y)
    within = frame - frame.groupby("firm").transform("mean")
    (slope,) = ours.model_.summary()["coefficients"]
    assert slope["estimate"] == pytest.approx(within.x @ within.y / (within.x @ within.x), rel=1e-9)
    assert slope["std_error"] > 0
