"""Risks as FHIR R4 resources."""
