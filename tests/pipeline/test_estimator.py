"""`RiskEstimator` as a scikit-learn classifier, and its reading of data frames."""

import warnings
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearkin import DataQualityWarning, FactorSelector, RiskEstimator
from tests.support import generate_cohort_table

pytestmark = pytest.mark.filterwarnings("error::nearkin.DataQualityWarning")


def generate_cohort(**options):
    features = generate_cohort_table(**options).set_index("patient_id")
    return features, features.pop("outcome")


@parametrize_with_checks([RiskEstimator(), FactorSelector(2)])
def test_estimator_passes_scikit_learn_check(estimator, check):
    with warnings.catch_warnings(action="ignore", category=DataQualityWarning):
        check(estimator)


def test_estimator_works_in_pipeline_and_grid_search():
    features, outcomes = generate_cohort(patient_count=120, known_count=120)
    pipeline = make_pipeline(FactorSelector(2), RiskEstimator(method="paper"))
    grid = {"riskestimator__n_neighbors": np.array([4, 8])}
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=3, error_score="raise").fit(features, outcomes)
    assert search.best_score_ > 0.8
    assert "glucose (mg/dL)" in search.best_estimator_[-1].feature_names_in_


def test_score_ignores_unknown_outcomes():
    features, outcomes = generate_cohort(patient_count=120, known_count=80)
    folds = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(RiskEstimator(), features, outcomes, cv=folds, error_score="raise").min() > 0.7


@pytest.mark.parametrize(
    ("convert", "expected_classes"),
    [
        (lambda codes: codes, [0, 1]),
        (lambda codes: np.array(codes, dtype=float), [0.0, 1.0]),
        (lambda codes: np.ma.masked_equal([-1 if code is None else code for code in codes], -1), [0, 1]),
        (lambda codes: pd.Series(codes, dtype="Int64"), [0, 1]),
        (lambda codes: pd.Series(codes, dtype="boolean"), [False, True]),
        (lambda codes: pd.Series(pd.Categorical(codes, categories=[1, 7, 0])), [0, 1]),
        (
            lambda codes: pd.Series([{0: "No", 1: "no", None: pd.NA}[code] for code in codes], dtype=object),
            ["No", "no"],
        ),
        (lambda codes: [{0: "10", 1: "9", None: np.nan}[code] for code in codes], ["10", "9"]),
        (lambda codes: pl.Series(codes), [0, 1]),
        (lambda codes: pl.Series(codes).cast(pl.String).cast(pl.Enum(["1", "0"])), ["0", "1"]),
    ],
)
def test_fit_keeps_label_type_and_reads_null_as_unknown(convert, expected_classes):
    features, outcomes = generate_cohort()
    codes = [{"well": 0, "ill": 1}.get(outcome) for outcome in outcomes]
    estimator = RiskEstimator(method="paper").fit(features, convert(codes))
    assert [(label, type(label)) for label in estimator.classes_.tolist()] == [
        (label, type(label)) for label in expected_classes
    ]
    risks = estimator.predict_risks()
    ill_risks = risks[risks.level == expected_classes[1]]
    assert ill_risks.patient_id.tolist() == features.index.tolist()
    assert ill_risks.risk[ill_risks.basis == "known"].tolist() == codes[:20]
    new_risks = estimator.predict_risks(features[:5])
    expected_risks = new_risks.risk[new_risks.level == expected_classes[1]]
    np.testing.assert_allclose(estimator.predict_proba(features[:5])[:, 1], expected_risks)


def test_fit_gives_same_risks_for_pandas_and_polars_types():
    features, outcomes = generate_cohort()
    rng = np.random.default_rng(0)
    columns = features.to_dict("list") | {
        "stage": [None, *rng.choice(["1", "2", "3"], 59).tolist()],
        "diabetic": [None, *(rng.random(59) < 0.5).tolist()],
        "visits": [None, *rng.integers(0, 5, 59).tolist()],
        "seen": [None, *(date(2020, 1, 1) + timedelta(days) for days in rng.integers(0, 900, 59).tolist())],
    }
    pandas_frame = pd.DataFrame(columns).astype({"stage": "category", "diabetic": "boolean", "visits": "Int64"})
    pandas_frame["seen"] = pd.to_datetime(pandas_frame.seen).dt.tz_localize("Asia/Tokyo")
    polars_frame = pl.DataFrame(columns).cast({"stage": pl.Categorical})
    pandas_estimator, polars_estimator = (
        RiskEstimator().fit(frame, outcomes) for frame in (pandas_frame, polars_frame)
    )

    expected_types = {"age": "number", "glucose (mg/dL)": "number", "bmi": "number", "smoking": "category"}
    expected_types |= {"stage": "category", "diabetic": "category", "visits": "number", "seen": "date"}
    assert pandas_estimator.column_types_ == polars_estimator.column_types_ == expected_types
    assert isinstance(pandas_risks := pandas_estimator.predict_risks(), pd.DataFrame)
    assert isinstance(polars_risks := polars_estimator.predict_risks(), pl.DataFrame)
    assert pandas_risks.risk.tolist() == polars_risks["risk"].to_list()
    assert polars_risks["patient_id"].unique().sort().to_list() == list(range(60))
    np.testing.assert_array_equal(
        pandas_estimator.predict_proba(polars_frame), polars_estimator.predict_proba(pandas_frame)
    )


def test_fit_reads_object_array_like_its_frame():
    features, outcomes = generate_cohort()
    expected = RiskEstimator().fit(features, outcomes).predict_proba(features)
    array = features.to_numpy()
    np.testing.assert_allclose(RiskEstimator().fit(array, outcomes).predict_proba(array.tolist()), expected)


def test_fit_reports_every_excluded_or_reinterpreted_column():
    features, outcomes = generate_cohort()
    features = features.assign(
        mrn=np.arange(60) + 1000, site=1, ward_id=np.arange(60) % 4, region=["NA", "EU", "eu", "EU"] * 15
    )
    with pytest.warns(DataQualityWarning) as records:
        estimator = RiskEstimator().fit(features, outcomes.fillna("unknown"))
    assert estimator.excluded_columns_ == {"mrn": "looks like an identifier", "site": "constant"}
    assert [str(record.message) for record in records] == estimator.data_warnings_
    assert {record.filename for record in records} == {__file__}
    for expected in ["'mrn' is not used", "read as a category", "'NA' is read as missing", "'eu' is", "'unknown' in y"]:
        assert any(expected in message for message in estimator.data_warnings_), expected

    estimator = RiskEstimator(column_types={"mrn": "number", "ward_id": "number"})
    estimator.fit(features.drop(columns=["site", "region"]), outcomes)
    assert estimator.column_types_["mrn"] == estimator.column_types_["ward_id"] == "number"


def test_fit_reads_partly_numeric_strings_as_category_only_if_few():
    features, outcomes = generate_cohort()
    estimator = RiskEstimator(method="paper").fit(features.assign(grade=["1", "2", "2", "X"] * 15), outcomes)
    assert estimator.column_types_["grade"] == "category"
    with pytest.raises(ValueError, match="'6o' is not a number"):
        estimator.fit(features.assign(weight=["6o", *map(str, range(40, 99))]), outcomes)


def test_fit_rejects_labels_of_mixed_types():
    with pytest.raises(ValueError, match="has int labels"):
        RiskEstimator().fit(np.eye(4), [1, "1", None, "2"])


@pytest.mark.parametrize(("fit_type", "predict_type"), [(bool, int), (bool, float), (int, bool)])
def test_predict_proba_treats_booleans_and_zero_one_alike(fit_type, predict_type):
    features, outcomes = generate_cohort()
    features = features.assign(is_old=features.age > 60).astype({"is_old": fit_type})
    estimator = RiskEstimator(method="paper").fit(features, outcomes)
    actual = estimator.predict_proba(features.astype({"is_old": predict_type}))
    np.testing.assert_array_equal(actual, estimator.predict_proba(features))


def test_adverse_level_distinguishes_case():
    features, outcomes = generate_cohort()
    estimator = RiskEstimator(method="paper", adverse_level="A").fit(features, outcomes.map({"ill": "A", "well": "a"}))
    assert set(estimator.predict_risks().query("adverse").level) == {"A"}


def test_fit_accepts_column_names_that_resemble_patterns():
    features, outcomes = generate_cohort()
    expected = RiskEstimator().fit(features, outcomes).predict_proba(features)
    features.columns = ["*", "^a$", " row  1", "outcome"]
    estimator = RiskEstimator().fit(features, outcomes)
    np.testing.assert_array_equal(estimator.predict_proba(features), expected)
    assert estimator.explain_prediction(features[:1]).risk == pytest.approx(expected[0, 0])
    assert len(estimator.predict_risks(features)) == 120


def test_fit_keeps_counter_column_of_array():
    estimator = RiskEstimator().fit(np.arange(40)[:, None], np.arange(40) >= 20)
    assert estimator.predict([[3], [36]]).tolist() == [False, True]


def test_fit_warns_about_leaking_column_and_uses_it():
    features, outcomes = generate_cohort(known_count=60)
    with pytest.warns(DataQualityWarning, match="'treated' may leak the outcome"):
        estimator = RiskEstimator().fit(features.assign(treated=outcomes == "ill"), outcomes)
    assert "treated" in estimator.column_types_


def test_fit_uses_row_numbers_for_duplicate_index():
    features, outcomes = generate_cohort()
    with pytest.warns(DataQualityWarning, match="row numbers"):
        estimator = RiskEstimator().fit(features.set_axis([7] * 60), outcomes)
    assert estimator.predict_risks().patient_id.unique().tolist() == list(range(60))


def test_fit_never_makes_rows_of_one_group_neighbors():
    features, outcomes = generate_cohort()
    twins = pd.concat([features, features], ignore_index=True)
    estimator = RiskEstimator().fit(twins, [*outcomes, *outcomes], groups=[*features.index] * 2)
    assert all(row + 60 not in estimator.explain_risk(row).neighbors.patient_id.tolist() for row in range(0, 60, 6))


def test_prevalence_and_adverse_level_take_labels():
    features, outcomes = generate_cohort(known_count=60)
    estimator = RiskEstimator(prevalence={True: 0.01}, adverse_level=True).fit(features, outcomes == "ill")
    assert estimator.explain_prediction(features[:1]).base_rate == pytest.approx(0.01)
    risks = estimator.predict_risks()
    assert (risks.adverse == risks.level).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 1}, "n_neighbors=1 is not valid"),
        ({"prevalence": {"ill": 2}}, "prevalence="),
        ({"method": "other"}, "method"),
        ({"adverse_level": "dead"}, "adverse_level names 'dead'"),
        ({"column_types": {"weight": "number"}}, "no column 'weight'"),
        ({"column_types": {"age": "text"}}, "not 'text'"),
        ({"column_types": {"smoking": "number"}}, "'P000', column 'smoking'"),
    ],
)
def test_fit_rejects_invalid_parameter_and_discards_model(parameters, message):
    features, outcomes = generate_cohort()
    estimator = RiskEstimator(method="paper").fit(features, outcomes)
    with pytest.raises(ValueError, match=message):
        estimator.set_params(**parameters).fit(features, outcomes)
    with pytest.raises(NotFittedError):
        estimator.predict_risks()


def test_predict_rejects_unreadable_input_and_flags_doubtful_input():
    features, outcomes = generate_cohort()
    estimator = clone(RiskEstimator()).fit(features, outcomes)
    for invalid_features, message in [
        (features.iloc[:, ::-1], "same order"),
        (features.drop(columns="age"), "age"),
        (features.assign(age="old"), "'P000', column 'age'"),
        (features.assign(age=np.inf), "finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.predict_proba(invalid_features)
    risks = estimator.predict_risks(features[:2].assign(smoking=["never", "pipe"]))
    assert risks.dropna(subset="flags").patient_id.unique().tolist() == ["P001"]
    with pytest.warns(DataQualityWarning, match="'smoking' has a level"):
        estimator.predict_proba(features.assign(smoking="pipe"))
