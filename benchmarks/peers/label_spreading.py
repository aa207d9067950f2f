"""Risk prediction with pandas and scikit-learn's LabelSpreading. Run with a cohort's CSV file, it prints the risks."""

import sys

import pandas as pd
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading

COMMAND = (sys.executable, __file__)


def fit_model(table: pd.DataFrame) -> tuple[StandardScaler, LabelSpreading]:
    features = table.drop(columns=["patient_id", "outcome"])
    scaler = StandardScaler().fit(features)
    labels = table.outcome.map({"well": 0, "ill": 1}).fillna(-1).astype(int)
    return scaler, LabelSpreading(kernel="knn", n_jobs=-1).fit(scaler.transform(features), labels)


if __name__ == "__main__":
    cohort = pd.read_csv(sys.argv[1])
    risks = fit_model(cohort)[1].label_distributions_[:, 1]
    pd.DataFrame({"patient_id": cohort.patient_id, "level": "ill", "risk": risks}).to_csv(sys.stdout, index=False)
