"""Typed payloads of the cohort log: the only module that reads or writes the JSON of an entry.

Each payload maps its fields to stored keys in an explicit table, so renaming a field does not change the format.
Schemas, plans and settings stay as JSON until a caller parses them, since most readers need only an integer.
"""

from collections.abc import Container, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails
from sqlalchemy.orm import Session

from nearkin.concepts.results import ConceptDecision
from nearkin.core.errors import StorageFormatError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry
from nearkin.db.snapshots import add_snapshot
from nearkin.events.design.cohort_builder import AttritionStep
from nearkin.events.design.design import StudyDesign
from nearkin.events.readers.layout import RecordLayout
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.schema.numbers import DecimalMark
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema

UnparsedJson = SkipValidation[dict[str, Any]]
RecordedOutcomes = dict[
    str, dict[str, str | None]
]  # outcome name to patient key (as text) to level, or None if cleared

_OMIT_NONE = Field(exclude_if=lambda value: value is None)


def _configure_stored_keys(**key_by_field: str) -> ConfigDict:
    """Return a model configuration with these stored keys. A field without one fails at class definition."""
    return ConfigDict(alias_generator=key_by_field.__getitem__, validate_by_name=True, frozen=True)


def _describe_error(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    return f"key {key!r} is {'missing' if error['type'] == 'missing' else 'invalid'}"


class EntryPayload(BaseModel):
    """The content of a log entry of one `kind`."""

    kind: ClassVar[EntryKind]

    @classmethod
    def from_entry(cls, entry: LogEntry) -> Self:
        """Return the payload of `entry`. Raise `StorageFormatError`, naming each missing or invalid key."""
        if entry.kind is not cls.kind:
            raise TypeError(f"Entry {entry.sequence} has kind {entry.kind}, and {cls.__name__} reads {cls.kind}.")
        try:
            return cls._from_json(entry.content)
        except ValidationError as error:
            problems = "; ".join(map(_describe_error, error.errors()))
            # The cause is dropped because it quotes stored values, which must stay out of logs.
            raise StorageFormatError(
                f"Cannot read {entry.kind} entry {entry.sequence} of cohort {entry.cohort_id}: {problems}."
            ) from None

    @classmethod
    def load_latest(cls, session: Session, cohort_id: str) -> Self:
        """Return the payload of the cohort's latest entry of this kind. Raise `NoResultFound` if there is none."""
        return cls.from_entry(cohort_log.get_latest_entry(session, cohort_id, cls.kind))

    @classmethod
    def _from_json(cls, payload_json: dict[str, Any]) -> Self:
        return cls.model_validate(payload_json, by_name=False)

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object to store, under the stored keys."""
        return self.model_dump(by_alias=True)


class _PatientsPayload(EntryPayload):
    """A payload whose entry has a `patients` snapshot, which `schema_document` describes."""

    schema_document: UnparsedJson

    def parse_schema(self) -> Schema:
        """Return the validated schema, in time proportional to the number of columns."""
        return Schema.model_validate(self.schema_document)

    def list_feature_names(self) -> list[str]:
        """Return the names of the feature columns, without validating the schema."""
        return [column["name"] for column in self.schema_document["columns"]]

    def list_displayed_names(self) -> list[str]:
        """Return the names of the display-only columns, without validating the schema."""
        return [column["name"] for column in self.schema_document.get("displayed", ())]


class SourceTableMetadata(BaseModel):
    """What is needed to parse the `rows` snapshot of a table entry."""

    model_config = _configure_stored_keys(
        plan_document="plan", column_names="columns", decimal_mark="decimal_mark", units="units"
    )

    plan_document: UnparsedJson
    column_names: list[str]
    decimal_mark: DecimalMark | None
    units: dict[str, str]

    def parse_plan(self) -> ImportPlan:
        """Return the validated import plan."""
        return ImportPlan.model_validate(self.plan_document)


class TablePayload(_PatientsPayload):
    """A new version of the cohort's table: the upload, an edit or an erasure."""

    kind = EntryKind.table
    model_config = _configure_stored_keys(
        schema_document="schema",
        source_table="register",
        next_key="next_key",
        recorded_outcomes="recorded",
        erased_count="erased",
        table_by_build="table_by_build",
    )

    source_table: Annotated[SourceTableMetadata | None, _OMIT_NONE] = None  # None if created from events or scans
    next_key: Annotated[int | None, _OMIT_NONE] = None  # the lowest patient key that was never assigned
    recorded_outcomes: Annotated[SkipValidation[RecordedOutcomes | None], _OMIT_NONE] = None
    erased_count: Annotated[int | None, _OMIT_NONE] = None  # set only by an erasure
    # (build sequence, table sequence) of each build that the erasure deleted.
    table_by_build: Annotated[list[tuple[int, int]] | None, _OMIT_NONE] = None

    @model_validator(mode="after")
    def _require_next_key(self) -> Self:
        if self.source_table and self.next_key is None:  # a default would reuse the keys of erased patients
            missing_key = InitErrorDetails(type="missing", loc=("next_key",), input=None)
            raise ValidationError.from_exception_data(type(self).__name__, [missing_key])
        return self


class BuildPayload(_PatientsPayload):
    """A built model. Its schema includes the derived columns."""

    kind = EntryKind.build
    model_config = _configure_stored_keys(
        schema_document="schema", table_sequence="table", settings_document="settings"
    )

    table_sequence: int | None = None  # the table entry that was built; absent in the earliest builds
    settings_document: UnparsedJson

    def parse_settings(self) -> CohortSettings:
        """Return the validated settings that the model was built with."""
        return CohortSettings.model_validate(self.settings_document)


class SettingsPayload(EntryPayload):
    """New cohort settings. The stored JSON is `settings_document` itself, with no enclosing key."""

    kind = EntryKind.settings

    settings_document: UnparsedJson

    @classmethod
    def _from_json(cls, payload_json: dict[str, Any]) -> Self:
        return cls(settings_document=payload_json)

    def to_json(self) -> dict[str, Any]:
        """Return `settings_document`."""
        return self.settings_document

    def parse_settings(self) -> CohortSettings:
        """Return the validated settings."""
        return CohortSettings.model_validate(self.settings_document)


class AnswerPayload(EntryPayload):
    """An annotator's ordering of one patient's neighbors. Answers stored by 0.2.0 lack the fields with defaults."""

    kind = EntryKind.answer
    model_config = _configure_stored_keys(
        question_id="question",
        patient_key="patient",
        displayed_keys="shown",
        tiers="tiers",
        table_sequence="table",
        data_version="data_version",
        has_erased_card="has_erased_card",
        duration_seconds="seconds",
        row_weights="row",
        has_changed_weights="changed",
    )

    question_id: str
    patient_key: int
    displayed_keys: list[int]
    tiers: list[list[int]]  # patient keys, most similar first
    table_sequence: Annotated[int | None, _OMIT_NONE] = None  # the table whose values the cards showed
    data_version: Annotated[int | None, _OMIT_NONE] = None  # `CohortState.data_version` when the cards were ordered
    has_erased_card: bool = False
    duration_seconds: float
    row_weights: list[float]  # the patient's row of S after the answer, in the build then in use; may be empty
    has_changed_weights: bool

    def remove_neighbors(self, keys: Container[int]) -> Self:
        """Return a copy without `keys` in `displayed_keys` and `tiers`. Tiers that become empty are dropped."""
        tiers = ([key for key in tier if key not in keys] for tier in self.tiers)
        displayed_keys = [key for key in self.displayed_keys if key not in keys]
        return self.model_copy(update={"displayed_keys": displayed_keys, "tiers": list(filter(None, tiers))})


# The SQL expression of `AnswerPayload.duration_seconds`, for queries over many answers.
ANSWER_DURATION_COLUMN = LogEntry.content[AnswerPayload.model_fields["duration_seconds"].alias].as_float()


class RetractionPayload(EntryPayload):
    """The retraction of an earlier answer entry."""

    kind = EntryKind.retraction
    model_config = _configure_stored_keys(answer_sequence="answer")

    answer_sequence: int


class FitPayload(EntryPayload):
    """Shared parameters, fitted to the answers up to and including the entry `covered_sequence`."""

    kind = EntryKind.fit
    model_config = _configure_stored_keys(covered_sequence="covers")

    covered_sequence: int


class ScansPayload(EntryPayload):
    """A change to the cohort's scans."""

    kind = EntryKind.scans
    model_config = _configure_stored_keys(corrected_key="corrected_key")

    corrected_key: int | None  # the patient whose scan was replaced or deleted, if a question has shown them


class ConceptsPayload(EntryPayload):
    """Learned rules, with every decision on them so far."""

    kind = EntryKind.concepts
    model_config = _configure_stored_keys(learning_sequence="learned", covered_sequence="covers", decisions="decisions")

    learning_sequence: int  # the entry whose snapshots hold the result and the keys of the patients used for selection
    covered_sequence: int  # the last entry that the learner read
    decisions: dict[str, ConceptDecision]  # by concept id


# The payload of an `events` entry. REST returns it too, under this class name and the stored keys.
class EventOrigin(EntryPayload):
    """The files and study design that a batch of events came from. It contains no patient identifier."""

    kind = EntryKind.events
    model_config = _configure_stored_keys(layout="layout", design="design", names="names", steps="steps", notes="notes")

    layout: RecordLayout
    design: StudyDesign
    names: dict[str, str] = {}  # display names of the design's codes
    steps: list[AttritionStep] = []
    notes: list[str] = []

    def to_json(self) -> dict[str, Any]:
        """Return the JSON object to store, with dates and enum members as text."""
        return self.model_dump(mode="json", by_alias=True)


def append_entry(
    session: Session,
    cohort: Cohort,
    payload: EntryPayload,
    author_id: int | None = None,
    snapshots: Mapping[str, bytes] | None = None,
) -> LogEntry:
    """Append an entry with its `snapshots` by name, and increment `cohort.version`. The caller must hold its lock."""
    cohort.version += 1
    entry = LogEntry(
        cohort_id=cohort.id,
        sequence=cohort.version,
        kind=payload.kind,
        author_id=author_id,
        content=payload.to_json(),
    )
    session.add(entry)
    for name, data in (snapshots or {}).items():
        add_snapshot(session, cohort.id, entry.sequence, name, data)
    return entry


def rewrite_entry(entry: LogEntry, payload: EntryPayload) -> None:
    """Replace the payload of `entry`. Only an erasure may do this: the log is otherwise append-only."""
    entry.content = payload.to_json()


def is_erasure(entry: LogEntry) -> bool:
    """Return whether an erasure rewrote the log at `entry`, which invalidates state derived from earlier entries."""
    return entry.kind is EntryKind.table and TablePayload.from_entry(entry).erased_count is not None
