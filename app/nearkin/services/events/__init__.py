"""Cohorts from health records: upload, study design, storage and scoring of events."""
