"""Risks as FHIR R4 resources. Each patient has one RiskAssessment, whose id is the patient's alias."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version as release
from typing import Any, Self
from urllib.parse import urlencode

import numpy as np

from nearkin.core.errors import InputError, NotFoundError
from nearkin.db.models.cohorts import Cohort, LogEntry
from nearkin.pipeline.prediction import RiskPredictor
from nearkin.pipeline.risk_table import LevelRisk, RiskBasis
from nearkin.services import audit
from nearkin.services.cohorts import versions
from nearkin.services.context import AppContext
from nearkin.services.predictions import risks
from nearkin.services.state.patients import CohortPatients

Resource = dict[str, Any]

MEDIA_TYPE = "application/fhir+json"
PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000  # the default and maximum of `_count`
PATIENT_PARAMETERS = ("patient", "subject", "patient:identifier", "subject:identifier")
_OTHER_PARAMETERS = ("_id", "_count", "_offset", "_format", "_pretty", "_total", "version")
_FHIR_ID_PATTERN = re.compile(r"[A-Za-z0-9.-]{1,64}")
_ISSUE_CODES = {
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    406: "not-supported",
    409: "conflict",
    413: "too-long",
    429: "throttled",
    500: "exception",
    503: "transient",
    507: "no-store",
}
_RATIONALES = {
    RiskBasis.known: "Known: this outcome is on record, and is not a prediction.",
    RiskBasis.base_rate: "Base rate: nothing particular to this patient informs it.",
}
MIN_REPORTED_RISK_CHANGE = 0.0005  # a smaller contribution rounds to 0.0%


@dataclass(frozen=True)
class RiskAssessmentSet:
    """The RiskAssessment resources of one cohort at one model version."""

    cohort_id: str
    patients: CohortPatients
    predictor: RiskPredictor
    is_published: bool
    created_at: str

    @classmethod
    def from_cohort(cls, context: AppContext, cohort_id: str, version: int | None) -> Self:
        """Return the assessments of `cohort_id` at `version`, or at the latest version if it is None."""
        patients, predictor = risks.load_predictor(context, cohort_id, version)
        with context.sessions() as session:
            created_at = session.get_one(LogEntry, (cohort_id, predictor.version)).created_at.isoformat(
                timespec="seconds"
            )
        return cls(
            cohort_id, patients, predictor, versions.is_published(context, cohort_id, predictor.version), created_at
        )

    def get_assessment(self, assessment_id: str) -> Resource:
        """Return the RiskAssessment whose id is `assessment_id`, or raise `NotFoundError`."""
        if assessment_id not in self.patients.position_by_alias:
            raise NotFoundError(f"There is no RiskAssessment {assessment_id!r}. Search by `patient` to find an id.")
        return self._build_resources([self.patients.position_by_alias[assessment_id]])[0]

    def search_assessments(self, base_url: str, query: Sequence[tuple[str, str]]) -> Resource:
        """Return one page of the assessments that match `query`, as a searchset Bundle.

        Raise `InputError` for an unknown parameter, since ignoring a misspelled one would match every patient.
        """
        if unknown_names := [name for name, _ in query if name not in PATIENT_PARAMETERS + _OTHER_PARAMETERS]:
            raise InputError(f"RiskAssessment cannot be searched by {unknown_names[0]!r}. Use patient, subject or _id.")
        matches: Sequence[int] = range(len(self.patients.keys))
        for name, value in query:
            if name in (*PATIENT_PARAMETERS, "_id"):
                matches = sorted(position for position in self._find_positions(name, value) if position in matches)
        parameters = dict(query)
        count = min(_parse_integer_parameter(parameters, "_count", PAGE_SIZE), MAX_PAGE_SIZE)
        offset = _parse_integer_parameter(parameters, "_offset", 0)

        link_query = [(name, value) for name, value in query if name not in ("_count", "_offset", "version")]
        # Pin the version in the links, so that a later publication does not change the remaining pages.
        if self.is_published or "version" in parameters:
            link_query.append(("version", str(self.predictor.version)))
        page_offsets = {"self": offset}
        if count and offset:
            page_offsets["previous"] = max(offset - count, 0)
        if count and offset + count < len(matches):
            page_offsets["next"] = offset + count
        links = [
            {
                "relation": name,
                "url": f"{base_url}/RiskAssessment?{urlencode([*link_query, ('_count', count), ('_offset', start)])}",
            }
            for name, start in page_offsets.items()
        ]
        entries = [
            {
                "fullUrl": f"{base_url}/RiskAssessment/{resource['id']}",
                "resource": resource,
                "search": {"mode": "match"},
            }
            for resource in self._build_resources(matches[offset : offset + count])
        ]
        bundle = {"resourceType": "Bundle", "type": "searchset", "total": len(matches), "link": links}
        return bundle | ({"entry": entries} if entries else {})  # FHIR allows no empty array

    def _find_positions(self, name: str, value: str) -> set[int]:
        if not value:
            raise InputError(f"The parameter {name!r} is empty. Give it a value, or leave it out to list everyone.")
        if name != "_id" and self.patients.dataset.schema.numbered:
            raise InputError(
                f"This cohort has row numbers and no patient ids, so {name!r} cannot be searched. Search by _id, "
                "or upload the table with an id column."
            )
        position_by_name = self.patients.position_by_alias if name == "_id" else self.patients.position_by_id
        positions = set()
        for part in re.findall(r"(?:\\.|[^,\\])+", value):  # a comma means "or", unless escaped
            identifier = re.sub(r"\\(.)", r"\1", part)
            if identifier not in position_by_name and name != "_id":
                identifier = identifier.removeprefix("|" if name.endswith(":identifier") else "Patient/")
            if identifier in position_by_name:
                positions.add(position_by_name[identifier])
        return positions

    def _build_resources(self, positions: Sequence[int]) -> list[Resource]:
        audit.update_audit_record(aliases=[self.patients.aliases[position] for position in positions])
        rows = self.predictor.get_patient_risks(positions)
        descriptions = self._describe_predictions(positions)
        return [self._build_resource(*arguments) for arguments in zip(positions, rows, descriptions, strict=True)]

    def _describe_predictions(self, positions: Sequence[int]) -> list[dict[str, str]]:
        """Return, for each position and outcome name, a sentence naming what contributed to the risk."""
        names = [outcome.name for outcome in self.predictor.schema.outcomes]
        adjustments = self.predictor.inference.compute_adjustments(np.array(positions, dtype=np.int64))
        if adjustments is None:
            return [dict.fromkeys(names, "Predicted from similar patients.") for _ in positions]
        descriptions: list[dict[str, str]] = [{} for _ in positions]
        for name, outcome_adjustments in zip(names, adjustments, strict=True):
            changes = {
                "doctors' orderings of this patient": outcome_adjustments.from_orderings,
                "similar patients": outcome_adjustments.from_neighbors,
            }
            for index, description in enumerate(descriptions):
                sources = [source for source, change in changes.items() if change[index] >= MIN_REPORTED_RISK_CHANGE]
                adjustment = f", adjusted by {' and by '.join(sources)}" if sources else ""
                description[name] = f"Predicted from the patient's findings{adjustment}."
        return descriptions

    def _build_subject(self, position: int) -> Resource:
        patient_id = self.patients.dataset.ids[position]
        if self.patients.dataset.schema.numbered:  # an EHR would resolve a row number to its own patient of that id
            return {
                "identifier": {"system": f"urn:nearkin:cohort:{self.cohort_id}", "value": f"row-{patient_id}"},
                "display": f"Row {patient_id} of a cohort without patient ids",
            }
        reference = {"reference": f"Patient/{patient_id}"} if _FHIR_ID_PATTERN.fullmatch(patient_id) else {}
        return reference | {"type": "Patient", "identifier": {"value": patient_id}}

    def _build_resource(self, position: int, patient_risks: list[LevelRisk], descriptions: dict[str, str]) -> Resource:
        version = self.predictor.version
        return {
            "resourceType": "RiskAssessment",
            "id": self.patients.aliases[position],
            "meta": {"versionId": str(version), "lastUpdated": self.created_at},
            "status": "final" if self.is_published else "preliminary",
            "method": {"text": f"Nearkin, model version {version}"},
            "subject": self._build_subject(position),
            "occurrenceDateTime": self.created_at,
            "prediction": [
                _build_prediction(risk, descriptions[risk["outcome"]])
                for risk in sorted(patient_risks, key=lambda risk: not risk["adverse"])
            ],
            "note": [{"text": "Probabilities are percentages. Research software, not a medical device."}],
        }


def _build_prediction(risk: LevelRisk, predicted_rationale: str) -> Resource:
    rationale = predicted_rationale if risk["basis"] is RiskBasis.predicted else _RATIONALES[risk["basis"]]
    if risk["lower"] is not None and risk["upper"] is not None:
        rationale += f" The 80% interval is {risk['lower']:.1%} to {risk['upper']:.1%}."
    if risk["unusual"]:
        rationale += " The patient is unlike anyone in the cohort."
    return {
        "outcome": {"text": risk["meaning"].removeprefix("Probability that ")},
        "probabilityDecimal": round(100 * risk["risk"], 4),  # R4 defines it as a percentage
        "rationale": rationale,
    }


def _parse_integer_parameter(parameters: dict[str, str], name: str, default: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", parameters.get(name, "0")):
        raise InputError(f"{name} must be an integer of at most nine digits, not {parameters[name]!r}.")
    return int(parameters.get(name, default))


def build_capability_statement(context: AppContext, cohort_id: str, base_url: str) -> Resource:
    """Return the CapabilityStatement of the cohort's FHIR server at `base_url`."""
    with context.sessions() as session:
        cohort = session.get_one(Cohort, cohort_id)
    assessments = {
        "type": "RiskAssessment",
        "documentation": "One for each patient. `probabilityDecimal` is a percentage.",
        "interaction": [{"code": code} for code in ("read", "vread", "search-type")],
        "versioning": "versioned",
        "readHistory": True,
        "searchParam": [
            {"name": name, "type": kind}
            for name, kind in [("patient", "reference"), ("subject", "reference"), ("_id", "token")]
        ],
    }
    security = {"description": "Send a Nearkin API token as `Authorization: Bearer TOKEN`."}
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": cohort.created_at.date().isoformat(),
        "kind": "instance",
        "software": {"name": "Nearkin", "version": release("nearkin")},
        "implementation": {"description": f"Risks of the cohort {cohort.name}", "url": base_url},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [{"mode": "server", "security": security, "resource": [assessments]}],
    }


def build_operation_outcome(status: int, detail: str) -> Resource:
    """Return an OperationOutcome with one error, whose issue code corresponds to the HTTP `status`."""
    issue = {"severity": "error", "code": _ISSUE_CODES.get(status, "invalid"), "diagnostics": detail}
    return {"resourceType": "OperationOutcome", "issue": [issue]}
