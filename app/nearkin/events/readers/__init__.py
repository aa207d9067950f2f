"""Readers of health records: plain event files, OMOP, MEDS and eICU."""
