"""Risks of patients outside the cohort. Nearkin's time includes HTTP and JSON, while the peer works in memory."""

from collections.abc import Iterator

import httpx
import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import roc_auc_score

from benchmarks.harness.cohorts import ServedCohort
from benchmarks.harness.fixture import BenchmarkFixture
from benchmarks.harness.report import Goal, Measurement, PeerTiming
from benchmarks.harness.timing import Timing, time_calls
from benchmarks.peers import label_spreading


def measure_feature(fixture: BenchmarkFixture) -> Iterator[Measurement]:
    served_cohort, features = fixture.get_answered_cohort(), fixture.external_samples.drop("patient_id", "outcome")
    timing, response = _time_scoring(served_cohort, features, run_count=3)
    risks = [
        risk["risk"] for result in response.json()["results"] for risk in result["risks"] if risk["level"] == "ill"
    ]

    scaler, peer_model = label_spreading.fit_model(pd.read_csv(fixture.cohort.file))
    points = scaler.transform(pd.DataFrame(features.to_numpy(), columns=features.columns))
    peer_timing, peer_risks = time_calls(lambda: peer_model.predict_proba(points), 3)

    is_ill = fixture.external_samples["outcome"] == "ill"
    auc, peer_auc = roc_auc_score(is_ill, risks), roc_auc_score(is_ill, np.nan_to_num(peer_risks[:, 1]))
    peer, goal = (
        PeerTiming("LabelSpreading.predict_proba", peer_timing),
        Goal(min_speedup=2) if fixture.is_large_scale else None,
    )
    size, check = f"{len(features):,} against {served_cohort.size}", f"AUC {auc:.3f}, the peer's {peer_auc:.3f}"
    yield Measurement("Score new patients", "REST", size, timing, peer, goal, check, auc >= peer_auc)
    yield Measurement(
        "Score one new patient",
        "REST",
        served_cohort.size,
        _time_scoring(served_cohort, features[:1], fixture.scale_run_count(30))[0],
    )


def _time_scoring(served_cohort: ServedCohort, features: pl.DataFrame, run_count: int) -> tuple[Timing, httpx.Response]:
    body = f'{{"patients":{features.write_json()}}}'.encode()
    return time_calls(
        lambda: served_cohort.send_post("/score", content=body, headers={"Content-Type": "application/json"}), run_count
    )
