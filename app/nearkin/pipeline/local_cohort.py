"""A cohort in memory, with its questions and answers. Patients are row indices."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from nearkin.core.types import Arrays
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.graph.graph import Graph
from nearkin.pipeline.prediction import RiskPredictor, build_training_data, compute_all_missing_mask
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.parsing.dataset import Dataset


@dataclass
class LocalCohort:
    """A model whose shared parameters are refitted on the first read after an answer. Not thread-safe."""

    dataset: Dataset
    settings: CohortSettings
    model: ActiveModel
    skipped_questions: set[tuple[int, int]] = field(default_factory=set)  # (annotator id, query patient)
    _needs_refit: bool = False

    @classmethod
    def from_stored_state(
        cls,
        dataset: Dataset,
        settings: CohortSettings,
        graph: Graph,
        method_arrays: Arrays,
        orderings: Iterable[Ordering],
        skipped_questions: Iterable[tuple[int, int]],
    ) -> Self:
        """Return the cohort with this build and these answers. Everything else is recomputed from them."""
        model = ActiveModel(build_training_data(dataset, settings), settings, graph, method_arrays)
        cohort = cls(dataset, settings, model, set(skipped_questions))
        for ordering in orderings:
            cohort.add_ordering(ordering)
        return cohort

    def __reduce__(self) -> tuple[object, ...]:
        """Copy and pickle only the stored state, since the model's caches cannot be pickled. joblib needs this."""
        build = (self.dataset, self.settings, self.model.graph, self.model.method_arrays)
        return self.from_stored_state, (*build, list(self.model.orderings.values()), self.skipped_questions)

    def get_predictor(self) -> RiskPredictor:
        """Return the risks given every answer so far."""
        self._refit_if_needed()
        return RiskPredictor(self.dataset, self.settings, self.model, version=len(self.model.orderings))

    def select_question(self, annotator_id: int) -> tuple[int, list[int]] | None:
        """Return a query patient and its shuffled neighbors, or None if the annotator has no question left.

        As on the server, a patient that nobody has answered comes before a second opinion.
        """
        self._refit_if_needed()
        orderings = self.model.orderings.values()
        closed_questions = self.skipped_questions | {
            (ordering.annotator_id, ordering.patient) for ordering in orderings
        }
        is_available = ~compute_all_missing_mask(self.dataset.values, len(self.dataset.ids))
        is_available[[patient for author_id, patient in closed_questions if author_id == annotator_id]] = False
        is_unanswered = is_available.copy()
        is_unanswered[[ordering.patient for ordering in orderings]] = False
        pool = is_unanswered if is_unanswered.any() else is_available
        if not pool.any() or (patient := self.model.select_question(pool, annotator_id)) is None:
            return None
        # The display order must not reveal the model's own ranking.
        generator = np.random.default_rng([self.settings.seed, annotator_id, patient])
        return int(patient), generator.permutation(self.model.select_neighbors(patient)).tolist()

    def add_ordering(self, ordering: Ordering) -> None:
        """Add an answer, replacing its annotator's earlier answer about the same patient."""
        key = ordering.annotator_id * len(self.dataset.ids) + ordering.patient
        if key in self.model.orderings:
            self.model.retract_ordering(key)
        self.model.add_ordering(key, ordering)
        self._needs_refit = True

    def _refit_if_needed(self) -> None:
        if self._needs_refit:
            self.model.refit_parameters()
            self._needs_refit = False
