"""Readmission within 30 days on 101,766 real stays (Strack et al. 2014), over HTTP, beside scikit-learn's boosting.

python -m benchmarks.readmission diabetic_data.csv.gz [--splits 5]

The outcomes of 80% of people are known. While each build runs, a simulated doctor answers on another cohort.
"""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.harness.options import create_parser
from benchmarks.harness.servers import run_temporary_server
from benchmarks.harness.timing import Timing
from tests.support import ApiClient, assert_success, generate_cohort_table

SECONDS_BETWEEN_ANSWERS = 0.25


def predict_peer_risks(stays: pd.DataFrame, is_readmitted: pd.Series, is_known: pd.Series) -> np.ndarray:
    """Return the risks of gradient boosting with default settings and declared categorical columns."""
    features = stays.drop(columns=["encounter_id", "patient_nbr", "readmitted"])
    categories = [name for name, column in features.items() if name.endswith("_id") or column.dtype.kind not in "if"]
    features[categories] = OrdinalEncoder(max_categories=255).fit_transform(features[categories].astype(str))
    model = HistGradientBoostingClassifier(categorical_features=categories, random_state=0)
    return model.fit(features[is_known], is_readmitted[is_known]).predict_proba(features)[:, 1]


def answer_until_built(api: ApiClient, building_cohort: str, other_cohort: str) -> list[float]:
    question, latencies = api.get_next_question(other_cohort), []
    while assert_success(api.get(f"/cohorts/{building_cohort}"))["progress"]:
        start = time.perf_counter()
        assert_success(api.submit_answer(question))
        question = api.get_next_question(other_cohort)
        latencies.append(time.perf_counter() - start)
        time.sleep(SECONDS_BETWEEN_ANSWERS)
    return latencies


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("stays")
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    stays = pd.read_csv(options.stays, keep_default_na=False, low_memory=False)
    is_readmitted, person_ids = stays.readmitted == "<30", stays.patient_nbr.unique()

    aucs, latencies = [], []
    for seed in range(options.splits):
        is_known = stays.patient_nbr.isin(
            np.random.default_rng(seed).permutation(person_ids)[: len(person_ids) * 4 // 5]
        )
        upload = stays.assign(readmitted=is_readmitted.map({True: "yes", False: "no"})[is_known]).to_csv(index=False)
        with run_temporary_server() as server:
            api = server.admin
            other_cohort, start = api.build_cohort(generate_cohort_table(5000, 500)), time.perf_counter()
            with server.monitor_memory() as memory:
                cohort = assert_success(api.upload_table(upload, "readmitted", form={"id_column": "encounter_id"}))[
                    "id"
                ]
                latencies += answer_until_built(api, cohort, other_cohort)
                build_seconds = time.perf_counter() - start
                risks = api.get_risks(cohort).query("level == 'yes'").risk.to_numpy()
        aucs.append(
            [
                roc_auc_score(is_readmitted[~is_known], scores[~is_known])
                for scores in (risks, predict_peer_risks(stays, is_readmitted, is_known))
            ]
        )
        print(
            f"Split {seed}: ready in {build_seconds:.0f} s, {memory} at most; AUC {aucs[-1][0]:.4f}, peer "
            f"{aucs[-1][1]:.4f}",
            flush=True,
        )
    print("Mean AUC {:.4f}, peer {:.4f}".format(*np.mean(aucs, axis=0)))
    print(f"An answer and the next question meanwhile: {Timing(latencies)}")


if __name__ == "__main__":
    main()
