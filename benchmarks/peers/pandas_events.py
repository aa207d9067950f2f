"""Feature extraction from events with pandas."""

from pathlib import Path

import pandas as pd


def extract_features(patients_file: Path, events_file: Path, max_codes: int, max_measurements: int) -> int:
    """Build the feature table, and return the number of events before the index date."""
    patients = pd.read_csv(patients_file, parse_dates=["index_date"])
    kinds = dict.fromkeys(["kind", "code"], "category")
    events = pd.read_csv(events_file, parse_dates=["date"], date_format="ISO8601", dtype=kinds)
    events = events.merge(patients[["patient_id", "index_date"]])
    events = events[events.date < events.index_date]
    is_measurement = events.kind == "measurement"
    latest_values = events[is_measurement].sort_values("date").drop_duplicates(["patient_id", "code"], keep="last")
    indicators = events[~is_measurement].drop_duplicates(["patient_id", "code"]).assign(value=1.0)
    for rows, max_count in ((latest_values, max_measurements), (indicators, max_codes)):
        frequent_rows = rows[rows.code.isin(rows.code.value_counts().index[:max_count])]
        patients = patients.join(frequent_rows.pivot(index="patient_id", columns="code", values="value"), "patient_id")
    return len(events)
