import numpy as np
import pandas as pd
import pytest

from nearkin.core.errors import InputError
from nearkin.events.design.design import StudyDesign
from nearkin.events.features import encoding
from tests.events.samples import COLUMN_DESIGN, build_event_dataset, generate_records, get_card_values

TWO_PATIENTS_CSV = "patient_id,index_date,outcome\nA,2020-06-01,yes\nB,2020-06-01,no\n"
EVENT_HEADER = "patient_id,date,kind,code,value\n"


@pytest.mark.parametrize(("from_days", "until_days"), [(None, 0), (540, 180)])
def test_event_columns_match_pivot_table(from_days, until_days):
    patients, events = generate_records()
    events = events.drop_duplicates(["patient_id", "date", "code"])
    dataset, summary = build_event_dataset(
        {"patients.csv": patients, "events.csv": events}, from_days=from_days, until_days=until_days
    )

    joined = events.merge(patients).sort_values("date")
    days_before = (pd.to_datetime(joined.index_date) - pd.to_datetime(joined.date)).dt.days
    window = joined[days_before.between(max(until_days, 1), from_days or np.inf)]
    expected = window.fillna({"value": 1}).pivot_table("value", "patient_id", "code", "last").reindex(dataset.ids)
    by_label = {column.label: column for column in dataset.schema.columns}
    assert set(by_label) == {"age", "sex", *expected.columns}
    for code in expected:
        column = by_label[code]
        assert column.code_kind == {"RX": "drug", "DX": "diagnosis", "LA": None}[code[:2]]
        expected_values = expected[code].fillna(0) if column.code_kind else expected[code]
        np.testing.assert_array_equal(dataset.values[column.name].to_numpy(), expected_values)
    assert summary.events == len(window)
    assert summary.empty_windows == len(patients) - window.patient_id.nunique()
    birth_dates, index_dates = (pd.to_datetime(patients[name]) for name in ("birth_date", "index_date"))
    ages = (index_dates.dt.strftime("%Y%m%d").astype(int) - birth_dates.dt.strftime("%Y%m%d").astype(int)) // 10_000
    assert dataset.values["age at index"].to_list() == ages.tolist()


@pytest.mark.parametrize("until_days", [0, 180])
def test_event_columns_ignore_events_after_window(until_days):
    patients, events = generate_records()
    rng = np.random.default_rng(1)
    sampled_patients = patients.sample(900, replace=True, random_state=1)
    days = pd.to_timedelta(rng.integers(min(0, 1 - until_days), 30, len(sampled_patients)), "D")
    late_events = pd.DataFrame(
        {
            "patient_id": sampled_patients.patient_id,
            "date": (pd.to_datetime(sampled_patients.index_date) + days).dt.strftime("%Y-%m-%d"),
            "kind": rng.choice(["drug", "measurement"], len(sampled_patients)),
            "code": rng.choice(["RX0", "LAB1", "ANTIDOTE"], len(sampled_patients)),
            "value": rng.choice(["999", "positive", ""], len(sampled_patients)),
        }
    )
    (baseline, _), (with_late_events, _) = (
        build_event_dataset({"patients.csv": patients, "events.csv": input_events}, until_days=until_days, most_codes=8)
        for input_events in (events, pd.concat([late_events, events]))
    )
    assert with_late_events.schema == baseline.schema
    assert with_late_events.values.equals(baseline.values)


def test_index_day_events_count_only_with_earlier_time():
    patients = "patient_id,index_date,outcome\nA,2020-06-01 14:00,yes\nB,2020-06-01,no\n"
    times = {"dated": "2020-06-01", "morning": "2020-06-01 9:30", "then": "2020-06-01 2:00 PM", "eve": "2020-05-31"}
    events = EVENT_HEADER + "".join(
        f"{patient_id},{time},drug,{patient_id} {code},\n" for code, time in times.items() for patient_id in "AB"
    )
    dataset, _ = build_event_dataset({"patients.csv": patients, "events.csv": events})
    assert get_card_values(dataset) == {"A": {"A morning": 1, "A eve": 1}, "B": {"B eve": 1}}


def test_offset_at_index_is_excluded_despite_rounding():
    starts = np.arange(1, 400, 7)
    patients = pd.DataFrame({"patient_id": starts, "start": starts, "outcome": np.where(starts % 2, "yes", "no")})
    events_at_index = pd.DataFrame({"patient_id": starts, "minutes": starts + 144, "code": "at"})
    events = pd.concat([events_at_index, events_at_index.assign(minutes=events_at_index.minutes - 1, code="before")])
    design = StudyDesign(index_column="start", outcome_column="outcome", delay_days=0.1)
    _, summary = build_event_dataset({"patients.csv": patients, "events.csv": events}, design)
    assert summary.events == len(starts)


def test_baseline_columns_follow_headers_unless_configured():
    patients, events = generate_records(200)
    patients = patients.assign(
        death_date="2031-01-01", baseline_weight=np.arange(200) % 40 + 50, smoker=["y", "n"] * 100
    )
    files = {"patients.csv": patients, "events.csv": events}

    def get_baseline_columns(**design):
        dataset, _ = build_event_dataset(
            files, COLUMN_DESIGN.model_copy(update=design), most_codes=0, most_measurements=0
        )
        return {column.name for column in dataset.schema.columns if "other" not in column.name}

    assert get_baseline_columns() == {"age at index", "sex", "baseline_weight"}
    assert get_baseline_columns(known=["smoker", "discharged_to"]) == {"smoker"}  # `discharged_to` leaks the outcome
    assert get_baseline_columns(known=["discharged_to"], confirmed=["discharged_to"]) == {"discharged_to"}
    for reserved_column in ("death_date", "index_date", "birth_date", "outcome"):
        with pytest.raises(InputError, match=f"'{reserved_column}' is .* cannot also be a feature"):
            get_baseline_columns(known=[reserved_column])


def test_event_columns_separate_results_and_units_and_drop_doses():
    events = (
        "patient_id,date,kind,code,value,unit\n"
        "A,2020-01-01,lab,glucose,90,mg/dL\nA,2020-02-01,lab,Glucose,100,MG/DL\nB,2020-01-01,lab,glucose,5.5,mmol/L\n"
        "A,2020-03-01,lab,glucose,haemolysed,\nA,2020-01-01,lab,NA,140,\n"
        "A,2020-01-01,lab,culture,positive,\nB,2020-01-01,lab,culture,negative,\nB,2020-01-01,rx,aspirin,75,mg\n"
    )
    dataset, _ = build_event_dataset({"patients.csv": TWO_PATIENTS_CSV, "events.csv": events})
    glucose = {
        column.unit.lower(): dataset.values[column.name].to_list()
        for column in dataset.schema.columns
        if column.label == "Glucose"
    }
    assert glucose == {"mg/dl": [100, None], "mmol/l": [None, 5.5]}
    cards = get_card_values(dataset)
    assert cards["A"] == {"Glucose": 100, "NA": 140, "culture: positive": 1}
    assert cards["B"] == {"Glucose": 5.5, "culture: negative": 1, "aspirin": 1}


def test_dictionary_maps_codes_to_groups_and_names():
    events = (
        EVENT_HEADER + "A,2020-01-01,dx,428.0,\nA,2020-01-01,dx,250.4,\nB,2020-01-01,px,42.80,\nB,2020-01-01,dx,V57,\n"
    )
    groups = "icd9,hcc,description\n4280,85,Heart failure\n4281,85,Heart failure\n2504,18,Diabetes\n2504,136,Kidney\n"
    files = {"patients.csv": TWO_PATIENTS_CSV, "events.csv": events, "map.csv": groups}
    assert get_card_values(build_event_dataset(files)[0]) == {
        "A": {"Heart failure": 1, "Diabetes": 1, "Kidney": 1},
        "B": {"42.80": 1, "V57": 1},
    }
    assert get_card_values(build_event_dataset(files, use_groups=False)[0])["A"] == {"428.0": 1, "250.4": 1}


def test_select_features_alternates_kinds_and_reports_excluded_codes(monkeypatch):
    ids = [f"P{number}" for number in range(40)]
    patients = pd.DataFrame({"patient_id": ids, "index_date": "2020-06-01", "outcome": ["yes", "no"] * 20})
    patient_counts = {("drug", f"RX{patient_count}"): patient_count for patient_count in range(10, 20)} | {
        ("dx", "common"): 4,
        ("dx", "rare"): 2,
    }
    rows = [
        (patient_id, "2020-01-01", *code)
        for code, patient_count in patient_counts.items()
        for patient_id in ids[:patient_count]
    ]
    files = {"patients.csv": patients, "events.csv": pd.DataFrame(rows, columns=["patient_id", "date", "kind", "code"])}
    monkeypatch.setattr(encoding, "MAX_FEATURE_VALUES", 40 * 3)
    dataset, summary = build_event_dataset(files, fewest_patients=3)
    assert get_card_values(dataset)["P0"] == {
        "RX19": 1,
        "RX18": 1,
        "common": 1,
        "other drug codes": 8,
        "other dx codes": 1,
    }
    assert {excluded.reason: (excluded.codes, excluded.examples[0]) for excluded in summary.left_out} == {
        "no room": (8, "RX17"),
        "too few patients have it": (1, "rare"),
    }
    assert summary.empty_windows == 21
