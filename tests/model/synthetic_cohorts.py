"""Synthetic cohorts with known true risks, and answers from simulated clinicians."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from nearkin.core.types import UNKNOWN_LABEL
from nearkin.evaluation.simulated_clinicians import ClinicianSimulator
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.targets import Target, TrainingData
from nearkin.model.options import ModelOptions


@dataclass
class SyntheticCohort:
    features: np.ndarray
    risks: np.ndarray
    true_labels: np.ndarray
    cohort_size: int

    @classmethod
    def generate_cohort(cls, cohort_size=300, column_count=10, level_count=2, seed=0):
        """Return a cohort whose outcome depends on the first 4 columns, followed by 1,500 external samples."""
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(cohort_size + 1500, column_count))
        effects = np.array([[0, 1.5, -1], [0, -1.2, -1], [0, 1, 1.5], [0, 0.8, 0]])[:, :level_count]
        risks = softmax(features[:, :4] @ effects, axis=1)
        return cls(features, risks, (rng.random((len(risks), 1)) > risks.cumsum(axis=1)).sum(axis=1), cohort_size)

    def build_training_data(self, known_count, prevalence=None, **fields):
        labels = np.where(
            np.arange(self.cohort_size) < known_count, self.true_labels[: self.cohort_size], UNKNOWN_LABEL
        )
        return TrainingData(
            self.features[: self.cohort_size], (Target(labels, self.risks.shape[1], prevalence),), **fields
        )

    def build_model(self, known_count, **options):
        return ActiveModel.build(self.build_training_data(known_count), ModelOptions(**options))

    def simulate_answers(self, model, *clinician_types, answer_count=30):
        """Add answers to `model` and return it. Each clinician type is one annotator, and they alternate."""
        simulator, rng = (
            ClinicianSimulator(self.features[: self.cohort_size], self.true_labels[: self.cohort_size], 0),
            np.random.default_rng(1),
        )
        available_mask = np.ones(self.cohort_size, dtype=bool)
        available_mask[[ordering.patient for ordering in model.orderings.values()]] = False
        for answer_index in range(answer_count):
            annotator_id = answer_index % len(clinician_types)
            patient = model.select_question(available_mask, annotator_id)
            available_mask[patient] = False
            model.add_ordering(
                len(model.orderings),
                simulator.simulate_answer(
                    clinician_types[annotator_id], patient, model.select_neighbors(patient), rng, annotator_id
                ),
            )
        return model

    def predict_external_risks(self, model):
        return model.inference.predict_risks(model.build_external_samples(self.features[self.cohort_size :]))[0].risks

    def compute_auc(self, risks):
        true_labels = self.true_labels[self.cohort_size :]
        return np.mean([roc_auc_score(true_labels == level, risks[:, level]) for level in range(risks.shape[1])])


def refit_model(model):
    model.refit_parameters()
    return model


def get_cohort_risks(model):
    return model.inference.predict_risks()[0].risks
