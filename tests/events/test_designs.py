from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from nearkin.core.errors import InputError
from nearkin.events.design.code_search import search_codes, validate_codes
from nearkin.events.design.design import MatchingConfig, StudyDesign
from tests.events.samples import (
    COLUMN_DESIGN,
    build_event_dataset,
    build_study,
    generate_records,
    get_card_values,
    get_exclusion_counts,
    get_outcomes,
    parse_records,
    to_event_frame,
)


def build_event_files(**patients):
    """Return an event file, given a list of (day, code) pairs for each patient id."""
    rows = [
        (patient, date(2020, 1, 1) + timedelta(days=day), code)
        for patient, events in patients.items()
        for day, code in events
    ]
    return {"events.csv": pd.DataFrame(rows, columns=["patient_id", "date", "code"])}


def test_exposure_design_labels_by_horizon_and_follow_up():
    files = build_event_files(
        case=[(-5, "ulcer"), (0, "drug A"), (30, "drug B"), (90, "bleed")],
        late=[(0, "drug B"), (91, "bleed")],
        followed=[(0, "drug A"), (90, "visit")],
        lost=[(0, "drug A"), (89, "visit")],
        died=[(0, "drug A"), (400, "letter")],
        prior=[(-9, "bleed"), (0, "drug A"), (9, "bleed")],
        same_day=[(0, "drug A"), (0, "bleed")],
        unexposed=[(0, "visit"), (5, "bleed")],
    )
    ids = files["events.csv"].patient_id.unique()
    files["patients.csv"] = pd.DataFrame({"patient_id": ids, "death_date": np.where(ids == "died", "2020-01-20", "")})
    design = StudyDesign(kind="exposure", exposure=["drug*"], outcome=["BLEED"], horizon_days=90)
    study = build_study(files, design)
    assert get_outcomes(study) == {"case": "yes", "late": "no", "followed": "no", "lost": None, "died": None}
    assert get_exclusion_counts(study) == {"Never had the exposure": 1, "Had the outcome by the index time": 2}
    assert to_event_frame(study.timelines).select("days_before", "code").rows() == [(5, "ulcer")]
    assert study.batch.spellings["code"].to_list() == ["ulcer"]

    all_records_outcomes = get_outcomes(build_study(files, design.model_copy(update={"follow_up": "all records"})))
    assert (all_records_outcomes["lost"], all_records_outcomes["died"]) == ("no", None)
    assert list(get_outcomes(build_study(files, design.model_copy(update={"keep_empty": False})))) == ["case"]
    assert list(get_outcomes(build_study(files, design.model_copy(update={"history_days": 5})))) == ["case"]


def test_prevalence_matches_kaplan_meier_under_censoring():
    rng = np.random.default_rng(0)
    bleed_days, censoring_days = rng.integers(1, 450, 600), rng.integers(1, 200, 600)
    events_by_patient = {
        f"P{number}": [
            (0, "drug"),
            (int(min(bleed_day, censoring_day)), "bleed" if bleed_day <= censoring_day else "visit"),
        ]
        for number, (bleed_day, censoring_day) in enumerate(zip(bleed_days, censoring_days, strict=True))
    }
    study = build_study(
        build_event_files(**events_by_patient),
        StudyDesign(kind="exposure", exposure=["drug"], outcome=["bleed"], horizon_days=90),
    )
    observed = CensoredData.right_censored(np.minimum(bleed_days, censoring_days), bleed_days > censoring_days)
    assert study.prevalence["yes"] == pytest.approx(ecdf(observed).cdf.evaluate(90))
    assert study.level_counts["yes"] / sum(study.level_counts.values()) > study.prevalence["yes"] + 0.03


def test_onset_design_requires_two_diagnosis_days_and_confirmation():
    files = build_event_files(
        case=[(0, "oedema"), (200, "CHF"), (230, "CHF"), (231, "diuretic")],
        once=[(200, "CHF"), (200, "CHF"), (231, "diuretic")],
        untreated=[(200, "CHF"), (230, "CHF")],
        control=[(0, "diuretic"), (250, "cough"), (300, "visit")],
    )
    design = StudyDesign(kind="onset", outcome=["CHF"], confirmation=["diuretic"])
    study = build_study(files, design)
    assert get_outcomes(study) == {"case": "yes", "control": "no"}
    assert get_exclusion_counts(study) == {"Diagnosed, but not confirmed": 2}
    dataset, _ = build_event_dataset(files, design, from_days=540, until_days=180)
    assert get_card_values(dataset) == {"case": {"oedema": 1}, "control": {"diuretic": 1}}


def test_matching_keeps_cases_and_fills_strata_in_any_row_order():
    patients, events = generate_records(400)
    design = COLUMN_DESIGN.model_copy(update={"matching": MatchingConfig(by=["Sex"], age_years=10, controls=1)})
    all_rows = build_study({"patients.csv": patients, "events.csv": events}).table.cells.to_dicts()
    matched, shuffled = (
        build_study({"patients.csv": table, "events.csv": events}, design)
        for table in (patients, patients.sample(frac=1, random_state=0))
    )

    def count_strata(rows):
        table = pd.DataFrame(rows).fillna({"outcome": "unknown"})
        return pd.crosstab([table.sex, table["age at index"].astype(int) // 10], table.outcome)

    unmatched_counts = count_strata(all_rows)
    expected = unmatched_counts.assign(no=np.minimum(unmatched_counts.no, unmatched_counts.yes))
    assert (expected.no < unmatched_counts.no).any()
    pd.testing.assert_frame_equal(count_strata(matched.table.cells.to_dicts()), expected)
    assert get_outcomes(matched) == get_outcomes(shuffled)
    assert matched.prevalence["yes"] == pytest.approx(
        unmatched_counts.yes.sum() / (unmatched_counts.yes.sum() + unmatched_counts.no.sum())
    )


def test_invalid_design_raises_specific_error():
    files = build_event_files(one=[(0, "celecoxib"), (99, "visit")], two=[(0, "bleed")])
    with pytest.raises(InputError, match=r"No event has the code 'celecoxb'\. Did you mean 'celecoxib'"):
        validate_codes(parse_records(files), ["celecoxb"])
    with pytest.raises(InputError, match="finds no case"):
        build_event_dataset(files, StudyDesign(kind="exposure", exposure=["celecoxib"], outcome=["bleed"]))
    with pytest.raises(InputError, match="Choose the codes of the outcome"):
        build_study(files, StudyDesign(kind="onset"))


def test_code_in_two_kinds_is_searched_and_selected_by_kind():
    events = "patient_id,date,kind,code\nA,2020-01-01,dx,4280\nB,2020-01-01,px,4280\nC,2020-01-01,dx,4281\n"
    files = {"events.csv": events}
    patient_counts = {match.code: match.patients for match in search_codes(parse_records(files), "428")}
    assert patient_counts == {"dx:428*": 2, "px:428*": 1, "dx:4280": 1, "px:4280": 1, "4281": 1}
    study = build_study(files, StudyDesign(kind="onset", outcome=["dx:428*"], diagnoses=1))
    assert get_outcomes(study) == {"A": "yes", "B": "no", "C": "yes"}
