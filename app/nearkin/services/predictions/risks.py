"""Reading and scoring risks. If `version` is None, a read reflects every answer acknowledged before it."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field

from nearkin.core.errors import LimitError, NotFoundError
from nearkin.core.types import Ints
from nearkin.pipeline.prediction import RiskPredictor, apply_outcome_settings
from nearkin.pipeline.risk_table import LevelRisk
from nearkin.services import audit
from nearkin.services.cohorts import versions
from nearkin.services.context import AppContext
from nearkin.services.predictions.risk_listing import PAGE_SIZE, OutcomeFilter, filter_positions
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.scoring_input import Flag
from nearkin.tables.schema.schema import Schema

MAX_SCORED_PATIENTS = 50_000  # in one request


class PatientRisks(BaseModel):
    """One patient's risk of each level of each outcome."""

    patient_id: str
    model_version: int
    risks: list[LevelRisk]


class CohortRisks(BaseModel):
    """One page of a cohort's risks."""

    model_version: int
    total: int = Field(description="The number of patients who match `search` and `show`.")
    patients: list[PatientRisks]


class ScoredPatient(BaseModel):
    """The risks of one patient outside the cohort."""

    risks: list[LevelRisk]
    flags: list[Flag] = Field(description="Warnings about the input. Check them before using the risks.")


class ScoringResult(BaseModel):
    """The risks of patients outside the cohort, in request order."""

    model_version: int
    results: list[ScoredPatient]


class WeightedNeighbor(BaseModel):
    """A neighbor's patient id and its weight in the similarity matrix S."""

    id: str
    weight: float


class Neighborhood(BaseModel):
    """One patient's neighbors in the similarity graph."""

    patient_id: str
    model_version: int
    neighbors: list[WeightedNeighbor] = Field(
        description="The patient's row of S, nearest first, zero weights included."
    )


def load_predictor(
    context: AppContext, cohort_id: str, version: int | None = None
) -> tuple[CohortPatients, RiskPredictor]:
    """Return the cohort's patients and predictor at `version`, and add the version to the audit record."""
    with versions.read_state(context, cohort_id, version) as state:
        audit.update_audit_record(version=state.version)
        return state.patients, state.get_predictor()


def get_patient_position(patients: CohortPatients, patient_id: str, version: int | None) -> int:
    """Return the row position of `patient_id` and add its alias to the audit record, or raise `NotFoundError`."""
    if version is not None and patient_id not in patients.position_by_id:
        raise NotFoundError(f"Version {version} of the cohort has no patient {patient_id!r}.")
    position = patients.get_position(patient_id)
    audit.update_audit_record(aliases=[patients.aliases[position]])
    return position


def get_patient_risks(context: AppContext, cohort_id: str, patient_id: str, version: int | None = None) -> PatientRisks:
    """Return the risks of `patient_id` at `version`, or raise `NotFoundError`."""
    patients, predictor = load_predictor(context, cohort_id, version)
    [risks] = predictor.get_patient_risks([get_patient_position(patients, patient_id, version)])
    return PatientRisks(patient_id=patient_id, model_version=predictor.version, risks=risks)


def select_patients(
    context: AppContext, cohort_id: str, search: str, show: OutcomeFilter, version: int | None = None
) -> tuple[RiskPredictor, Ints]:
    """Return the predictor at `version`, and the positions of the patients who match the filter."""
    patients, predictor = load_predictor(context, cohort_id, version)
    matches = filter_positions(patients, predictor, search, show)
    if search.strip() and len(matches) <= PAGE_SIZE:  # a broader search is audited as a read of the cohort
        audit.update_audit_record(aliases=[patients.aliases[position] for position in matches])
    return predictor, matches


def get_cohort_risks(predictor: RiskPredictor, matches: Ints, offset: int, limit: int | None) -> CohortRisks:
    """Return the risks of up to `limit` of the positions in `matches`, starting at `offset`."""
    ids = predictor.dataset.ids
    positions = matches[offset:][:limit].tolist()
    patients = [
        PatientRisks(patient_id=ids[position], model_version=predictor.version, risks=risks)
        for position, risks in zip(positions, predictor.get_patient_risks(positions), strict=True)
    ]
    return CohortRisks(model_version=predictor.version, total=len(matches), patients=patients)


def score_patients(
    context: AppContext, cohort_id: str, records: Sequence[Mapping[str, object]], version: int | None = None
) -> ScoringResult:
    """Return the risks and flags of `records`, in order. Raise `LimitError` above `MAX_SCORED_PATIENTS` records."""
    if len(records) > MAX_SCORED_PATIENTS:
        raise LimitError(f"At most {MAX_SCORED_PATIENTS:,} patients can be scored at once, not {len(records):,}.")
    _, predictor = load_predictor(context, cohort_id, version)
    audit.update_audit_record(detail=f"{len(records):,} scored")
    risk_table, flags = predictor.score_records(records)
    results = [
        ScoredPatient(risks=risks, flags=row_flags)
        for risks, row_flags in zip(risk_table.group_by_patient(), flags, strict=True)
    ]
    return ScoringResult(model_version=predictor.version, results=results)


def get_neighborhood(context: AppContext, cohort_id: str, patient_id: str, version: int | None = None) -> Neighborhood:
    """Return the patient's row of the similarity matrix S at `version`, or raise `NotFoundError`."""
    # A row of S does not depend on the shared parameters, so this does not wait for a refit.
    with (
        context.get_cohort_cache(cohort_id) if version is None else context.get_version_cache(cohort_id, version)
    ).read_state() as state:
        audit.update_audit_record(version=state.version)
        position, ids = get_patient_position(state.patients, patient_id, version), state.patients.dataset.ids
        row = zip(state.model.graph.neighbors[position], state.model.weights[position], strict=True)
        neighbors = [WeightedNeighbor(id=ids[neighbor], weight=weight) for neighbor, weight in row]
        return Neighborhood(patient_id=patient_id, model_version=state.version, neighbors=neighbors)


def get_input_schema(context: AppContext, cohort_id: str, version: int | None = None) -> Schema:
    """Return the schema at `version`, with the cohort's outcome settings applied."""
    with versions.read_state(context, cohort_id, version) as state:
        return apply_outcome_settings(state.patients.dataset.schema, state.settings)


def redact_schema(schema: Schema) -> Schema:
    """Return a copy without display-only columns, or the notes and exclusion reasons, which can quote a cell."""
    return schema.model_copy(
        update={
            "displayed": [],
            "columns": [column.model_copy(update={"note": None}) for column in schema.columns],
            "excluded": [column.model_copy(update={"reason": "not used"}) for column in schema.excluded],
        }
    )
