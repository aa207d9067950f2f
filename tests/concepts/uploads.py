"""Synthetic patient and event files with nested drug groups, and helpers to upload them."""

import numpy as np
import pandas as pd

from tests.support import assert_success, wait_until

INJECTION_CODE = "<img src=x onerror=alert(1)>'; --"
INNER_GROUP = ["Ketoconazole", "Rifampicin", INJECTION_CODE]
OUTER_GROUP = [*INNER_GROUP, "Amiodarone", "Fluconazole"]


def generate_nested_records(patient_count=1600, seed=0):
    """Return patients and events where `INNER_GROUP` interacts with weight under 65 kg, and `OUTER_GROUP` with ulcer.

    A tenth are unlabeled. Two codes leak the outcome: Antidote from the index on, and Premonition in the week before.
    """
    rng = np.random.default_rng(seed)
    ids = np.array([f"P{number:04}" for number in range(patient_count)])
    index_dates = np.datetime64("2020-01-01") + rng.integers(0, 700, patient_count).astype("timedelta64[D]")
    rates = (
        dict.fromkeys(OUTER_GROUP, 0.12) | {f"RX{number}": 0.1 for number in range(8)} | {"Ulcer": 0.3, "Asthma": 0.3}
    )
    has_code = pd.DataFrame(rng.random((patient_count, len(rates))) < list(rates.values()), columns=list(rates))
    weight = rng.normal(72, 12, patient_count).round()
    is_at_risk = (has_code[INNER_GROUP].any(axis=1) & (weight < 65)) | (
        has_code[OUTER_GROUP].any(axis=1) & has_code["Ulcer"]
    )
    is_case = rng.random(patient_count) < np.where(is_at_risk, 0.8, 0.02)

    def build_events(rows, min_offset_days, max_offset_days, **columns):
        dates = index_dates[rows] + rng.integers(min_offset_days, max_offset_days + 1, len(rows)).astype(
            "timedelta64[D]"
        )
        return pd.DataFrame({"patient_id": ids[rows], "date": dates.astype(str), **columns})

    rows, columns = np.nonzero(has_code.to_numpy())
    codes = has_code.columns[columns]
    frames = [
        build_events(rows, -300, -7, kind=np.where(codes.isin(["Ulcer", "Asthma"]), "diagnosis", "drug"), code=codes),
        build_events(np.arange(patient_count), -300, -7, kind="measurement", code="weight", value=weight),
        build_events(np.flatnonzero(is_case), 0, 30, kind="drug", code="Antidote"),
        build_events(np.flatnonzero(is_case), -6, -1, kind="diagnosis", code="Premonition"),
    ]
    outcome = np.where(np.arange(patient_count) % 10 == 9, None, np.where(is_case, "yes", "no"))
    patients = {"patient_id": ids, "index_date": index_dates.astype(str), "sex": rng.choice(["F", "M"], patient_count)}
    return pd.DataFrame(patients | {"outcome": outcome}), pd.concat(frames, ignore_index=True)


def to_upload_files(tables):
    return [("file", (name, table.to_csv(index=False))) for name, table in tables.items()]


def upload_records(admin, patients, events):
    """Create a cohort with the fastest method, `paper`, and return its id while the build is queued."""
    files = to_upload_files({"patients.csv": patients, "events.csv": events})
    upload_id = assert_success(admin.post("/event-uploads", files=files))["id"]
    design = {"index_column": "index_date", "outcome_column": "outcome"}
    request = {"name": "Synthetic", "design": design, "settings": {"method": "paper", "events": {"until_days": 0}}}
    return assert_success(admin.post(f"/event-uploads/{upload_id}/cohort", json=request))["id"]


def learn_concepts(admin, cohort, **settings):
    assert_success(admin.post(f"/cohorts/{cohort}/concepts", json=settings))
    wait_until(lambda: assert_success(admin.get(f"/cohorts/{cohort}/concepts"))["progress"] is None)
    admin.wait_for_build(cohort)
    return assert_success(admin.get(f"/cohorts/{cohort}/concepts"))["findings"]
