"""The risks that learned rules give on their own, without a cohort's model."""

import numpy as np
import polars as pl

from nearkin.concepts.discovery import ConceptDiscovery
from nearkin.model.base.predictions import Prediction
from nearkin.model.base.targets import Target
from nearkin.pipeline.prediction import build_outcome_risks
from nearkin.pipeline.risk_table import RiskTable
from nearkin.tables.parsing.dataset import Dataset


def build_risk_frame(discovery: ConceptDiscovery, dataset: Dataset) -> pl.DataFrame:
    """Return the risks of `dataset` in the format of a cohort's risk table, in which a known outcome is 1 or 0."""
    result = discovery.result
    index = [outcome.name for outcome in dataset.schema.outcomes].index(result.outcome)
    outcome, labels = dataset.schema.outcomes[index], dataset.labels[:, index]
    prediction = Prediction(discovery.predict_probabilities(), np.full(len(labels), bool(result.model.admitted)))
    all_missing = np.zeros(len(labels), dtype=bool)  # the absence of events is an observed value
    risks = build_outcome_risks(outcome, Target(labels, len(outcome.levels)), prediction, labels, all_missing)
    return RiskTable([risks], get_uncertainty=None).to_frame(dataset.ids)
