"""A cohort's in-memory state, derived by replaying its log over a build."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Self, cast

import numpy as np
from sqlalchemy.orm import Session

from nearkin.core.types import UNKNOWN_LABEL
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind, LogEntry
from nearkin.model.active_model import ActiveModel
from nearkin.model.base.annotations import Ordering
from nearkin.model.graph.graph import Graph
from nearkin.model.serialization import flatten_record, restore_record
from nearkin.pipeline.prediction import RiskPredictor, build_training_data
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.state.entries import (
    AnswerPayload,
    BuildPayload,
    FitPayload,
    RecordedOutcomes,
    RetractionPayload,
    ScansPayload,
    SettingsPayload,
    TablePayload,
)
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.dataset import Dataset


@dataclass(frozen=True)
class StaleAnswer:
    """An answer about patients who were corrected, excluded or erased after it was given."""

    author_id: int
    patient_key: int
    absent_keys: list[int]  # no longer in the cohort
    corrected_keys: list[int]
    is_invalid: bool  # wholly unused; otherwise the order of the remaining neighbors applies


@dataclass
class CohortState:
    """A build, with the answers, fit and settings of the log entries up to `version`."""

    patients: CohortPatients
    model: ActiveModel
    settings: CohortSettings
    build_sequence: int  # the sequence number of the build entry
    version: int = 0  # of the last entry replayed
    answer_sequence: int = 0  # of the last answer or retraction
    retraction_sequence: int = 0  # of the last retraction
    fit_sequence: int = 0  # of the last entry that the current fit covers
    _build_cache: dict[object, object] = field(default_factory=dict)  # results of `cache_per_build`, by function
    excluded_orderings: dict[int, Ordering] = field(default_factory=dict)  # of excluded annotators, by entry
    stale_answers: dict[int, StaleAnswer] = field(default_factory=dict)  # by entry
    hidden_columns: set[str] = field(default_factory=set)  # in the build, but no longer on cards in the latest table
    _predictor: RiskPredictor | None = None
    _table_by_build: dict[int, int] = field(default_factory=dict)  # by sequence number, including erased builds
    _scan_corrections: dict[int, int] = field(default_factory=dict)  # patient key to entry, as of this build
    _last_scan_correction: int = 0
    _uploaded_columns: set[str] = field(default_factory=set)  # the card columns of this build's table
    _recorded_outcomes: list[RecordedOutcomes] = field(default_factory=list)  # from tables newer than the build

    def __post_init__(self) -> None:
        self.build_settings = self.settings  # `settings` follows later entries, and this does not
        self._excluded_annotator_ids = set(self.settings.set_aside)  # the stored rows of S depend on them

    @classmethod
    def from_build_entry(cls, session: Session, entry: LogEntry) -> Self:
        """Return the state that a build entry stores, before any entry is replayed."""
        settings = BuildPayload.from_entry(entry).parse_settings()
        patients = load_patients(session, entry)
        graph, method_arrays = (
            cohort_log.deserialize_arrays(cohort_log.read_entry_snapshot(session, entry, name))
            for name in ("graph", "method")
        )
        model = ActiveModel(
            build_training_data(patients.dataset, settings), settings, restore_record(Graph, graph), method_arrays
        )
        return cls(patients, model, settings, entry.sequence)

    def to_build_entry_data(self) -> tuple[BuildPayload, dict[str, bytes]]:
        """Return the payload and snapshots that `from_build_entry` reads."""
        payload = BuildPayload(
            schema_document=self.patients.dataset.schema.model_dump(mode="json"),
            table_sequence=self.patients.table_sequence,
            settings_document=self.build_settings.model_dump(mode="json"),
        )
        return payload, {
            "patients": self.patients.to_parquet(),
            "graph": cohort_log.serialize_arrays(flatten_record(self.model.graph)),
            "method": cohort_log.serialize_arrays(self.model.method_arrays),
        }

    def replay_entries(self, session: Session, entries: Sequence[LogEntry]) -> None:
        """Apply `entries`, which must be in sequence order, and advance `version`."""
        fit_entry = None
        # Like a corrected value, a replaced scan makes earlier answers stale from the next build on.
        for entry in entries:
            if entry.kind is EntryKind.scans and (key := ScansPayload.from_entry(entry).corrected_key) is not None:
                self._last_scan_correction = entry.sequence
                if entry.sequence < self.build_sequence:
                    self._scan_corrections[key] = entry.sequence
        self._table_by_build |= get_table_by_build(entries)
        for entry in entries:
            # A row or a fit stored before this build belongs to another graph.
            is_after_build = entry.sequence > self.build_sequence
            match entry.kind:
                case EntryKind.answer:
                    self._apply_answer(entry, is_after_build)
                case EntryKind.retraction:
                    self._apply_retraction(entry)
                case EntryKind.table:
                    self._replay_table(entry)
                case EntryKind.settings:
                    self.settings = SettingsPayload.from_entry(entry).parse_settings()
                case EntryKind.fit if is_after_build:
                    fit_entry = entry
            self.version = entry.sequence
        if fit_entry:
            self.model.parameters = cohort_log.deserialize_arrays(
                cohort_log.read_entry_snapshot(session, fit_entry, "fit")
            )
            self.fit_sequence = FitPayload.from_entry(fit_entry).covered_sequence

    @property
    def data_version(self) -> int:
        """The sequence number of the last entry that changed what cards show: a build or a scan correction."""
        return max(self.build_sequence, self._last_scan_correction)

    def get_table_at(self, data_version: int) -> int:
        """Return the sequence number of the table that cards showed at `data_version`, or 0 if unknown."""
        return _get_table_at(self._table_by_build, data_version)

    def is_in_use(self, answer_sequence: int | None) -> bool:
        """Return whether the model uses all or part of the answer entry `answer_sequence`."""
        return answer_sequence in self.model.orderings

    def get_predictor(self) -> RiskPredictor:
        """Return the predictor at this version, which stays valid after the cohort's lock is released."""
        if self._predictor is None or self._predictor.version != self.version:
            self._predictor = RiskPredictor(
                self._apply_recorded_outcomes(), self.settings, self.model, self.version, self.build_settings
            )
        return self._predictor

    def _apply_recorded_outcomes(self) -> Dataset:
        """Return the dataset with newly recorded labels. They affect other patients from the next build."""
        dataset, positions = self.patients.dataset, self.patients.position_by_key
        if not self._recorded_outcomes:
            return dataset
        labels = dataset.labels.copy()
        for column, outcome in enumerate(dataset.schema.outcomes):
            index_by_level = {level: level_index for level_index, level in enumerate(outcome.levels)}
            for levels_by_outcome in self._recorded_outcomes:
                for key, level in levels_by_outcome.get(outcome.name, {}).items():
                    if int(key) in positions:
                        labels[positions[int(key)], column] = index_by_level.get(level or "", UNKNOWN_LABEL)
        return replace(dataset, labels=labels)

    def _replay_table(self, table: LogEntry) -> None:
        payload = TablePayload.from_entry(table)
        columns = {*payload.list_feature_names(), *payload.list_displayed_names()}
        if table.sequence <= self.patients.table_sequence:
            self._uploaded_columns = columns
            return
        self.hidden_columns = self._uploaded_columns - columns
        if payload.recorded_outcomes:
            self._recorded_outcomes.append(payload.recorded_outcomes)

    def _apply_answer(self, answer: LogEntry, is_after_build: bool) -> None:
        assert answer.author_id is not None
        payload = AnswerPayload.from_entry(answer)
        table_sequence = get_answer_table(answer, payload, self._table_by_build)
        data_version = answer.sequence if payload.data_version is None else payload.data_version
        ordering, stale = self.resolve_answer(answer.author_id, payload, table_sequence, data_version)
        if stale:
            self.stale_answers[answer.sequence] = stale
        if ordering is None:
            return
        if answer.author_id in self._excluded_annotator_ids:
            self.excluded_orderings[answer.sequence] = ordering
            return
        self.model.add_ordering(answer.sequence, ordering, np.array(payload.row_weights) if is_after_build else None)
        self.answer_sequence = answer.sequence

    def _apply_retraction(self, retraction: LogEntry) -> None:
        answer_sequence = RetractionPayload.from_entry(retraction).answer_sequence
        self.stale_answers.pop(answer_sequence, None)
        self.excluded_orderings.pop(answer_sequence, None)
        if answer_sequence in self.model.orderings:
            self.model.retract_ordering(answer_sequence)
            self.answer_sequence = self.retraction_sequence = retraction.sequence

    def resolve_answer(
        self, author_id: int, answer: AnswerPayload, table_sequence: int, data_version: int
    ) -> tuple[Ordering | None, StaleAnswer | None]:
        """Return the part of `answer` that applies to this build, or None, and what has changed since, or None."""
        patient, keys = answer.patient_key, [answer.patient_key, *answer.displayed_keys]
        positions, corrections = self.patients.position_by_key, self.patients.correction_sequences

        def is_corrected(key: int) -> bool:
            has_new_values = corrections is not None and corrections[positions[key]] > table_sequence
            return bool(has_new_values or self._scan_corrections.get(key, 0) > data_version)

        absent_keys = [key for key in keys if key not in positions]
        corrected_keys = [key for key in keys if key in positions and is_corrected(key)]
        excluded_keys = {*absent_keys, *corrected_keys}
        if excluded_keys:
            answer = answer.remove_neighbors(excluded_keys)
        is_trimmed = bool(excluded_keys or answer.has_erased_card)
        is_invalid = patient in excluded_keys or (is_trimmed and sum(map(len, answer.tiers)) < 2)
        stale = (
            StaleAnswer(author_id, patient, absent_keys, corrected_keys, is_invalid)
            if excluded_keys or is_invalid
            else None
        )
        return None if is_invalid else self.build_ordering(
            author_id, patient, answer.displayed_keys, answer.tiers
        ), stale

    def build_ordering(
        self, author_id: int, patient_key: int, displayed_keys: list[int], tiers: list[list[int]]
    ) -> Ordering:
        """Return an `Ordering` with the patient keys converted to row indices."""
        positions = self.patients.position_by_key
        return Ordering(
            author_id,
            positions[patient_key],
            tuple(positions[key] for key in displayed_keys),
            tuple(tuple(positions[key] for key in tier) for tier in tiers),
        )


type _StateQuery[T] = Callable[[Session, str, CohortState], T]


def cache_per_build[T](compute: _StateQuery[T]) -> _StateQuery[T]:
    """Decorate a function of (session, cohort_id, state), so that it runs once for each loaded build."""

    @wraps(compute)
    def get_cached(session: Session, cohort_id: str, state: CohortState) -> T:
        if compute not in state._build_cache:
            state._build_cache[compute] = compute(session, cohort_id, state)
        return cast(T, state._build_cache[compute])

    return get_cached


def get_answer_table(entry: LogEntry, answer: AnswerPayload, table_by_build: Mapping[int, int]) -> int:
    """Return the sequence number of the table that the cards of `answer` showed. By default, that at its arrival."""
    if answer.table_sequence is not None:
        return answer.table_sequence
    return _get_table_at(table_by_build, entry.sequence) or entry.sequence


def _get_table_at(table_by_build: Mapping[int, int], sequence: int) -> int:
    return max((table for build, table in table_by_build.items() if build <= sequence), default=0)


def get_table_by_build(entries: Sequence[LogEntry]) -> dict[int, int]:
    """Return the table sequence of each build, by its sequence, including builds that an erasure deleted."""
    table_by_build: dict[int, int] = {}
    for entry in entries:
        if entry.kind is EntryKind.build:
            table_by_build[entry.sequence] = BuildPayload.from_entry(entry).table_sequence or 0
        elif entry.kind is EntryKind.table:
            table_by_build.update(TablePayload.from_entry(entry).table_by_build or ())
    return table_by_build


def load_patients(session: Session, entry: LogEntry) -> CohortPatients:
    """Return the patients of a table or build entry. Raise `NoResultFound` if its snapshot has been deleted."""
    if entry.kind is EntryKind.build:
        build = BuildPayload.from_entry(entry)
        schema, table_sequence = build.parse_schema(), build.table_sequence or entry.sequence
    else:
        schema, table_sequence = TablePayload.from_entry(entry).parse_schema(), entry.sequence
    snapshot = cohort_log.read_entry_snapshot(session, entry, "patients")
    return CohortPatients.from_parquet(snapshot, schema, table_sequence)
