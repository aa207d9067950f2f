"""The default study design, inferred from the records' standard and headers."""

import re

from nearkin.events.design.code_search import has_code
from nearkin.events.design.design import EventSelection, StudyDesign
from nearkin.events.readers import eicu, meds
from nearkin.events.readers.records import HealthRecords
from nearkin.tables.schema.normalization import normalize_text

_SMALL_COHORT_SIZE = 100  # below this patient count, a code needs only 2 patients to become a feature
_INDEX_HEADER = re.compile(r"(index|prediction|baseline|anchor|cohort.?start).?(date|time|datetime|day|offset)?")
_OUTCOME_HEADER = re.compile(r"outcome|label|target|case|boolean.value|categorical.value")


def suggest_design(records: HealthRecords) -> tuple[StudyDesign, EventSelection]:
    """Return a default design and event selection.

    The design may be incomplete: only the admin can supply settings such as the exposure codes.
    """
    headers = {normalize_text(header): header for header in records.patient_table.table.cells.columns}
    # These standards supply code names, so an unnamed code is an opaque number that a doctor cannot interpret.
    has_code_names = records.spellings["name"].count() > len(records.spellings) / 5
    selection = EventSelection(use_unnamed=records.standard == "tables" or not has_code_names)
    if len(records.patient_table.ids) < _SMALL_COHORT_SIZE:
        selection = selection.model_copy(update={"fewest_patients": 2})
    index, outcome = (
        next((headers[key] for key in headers if pattern.fullmatch(key)), None)
        for pattern in (_INDEX_HEADER, _OUTCOME_HEADER)
    )
    if records.standard == "eicu" and {eicu.OUTCOME_COLUMN, eicu.OUTCOME_TIME_COLUMN} <= headers.keys():
        # eICU has almost no events before admission, so the index time is the end of the first day.
        columns = {"outcome_column": headers[eicu.OUTCOME_COLUMN], "end_column": headers[eicu.OUTCOME_TIME_COLUMN]}
        return StudyDesign.model_validate(columns | {"adverse": eicu.ADVERSE_LEVEL, "delay_days": 1}), selection
    if index or outcome or records.time_unit != "dates":
        return StudyDesign(index_column=index, outcome_column=outcome), selection
    if records.standard == "meds" and has_code(records, meds.DEATH_CODE):
        admission_codes = [code for code in ("ICU_ADMISSION", "HOSPITAL_ADMISSION") if has_code(records, code)]
        death_fields = {"outcome": [meds.DEATH_CODE], "outcome_name": "death", "horizon_days": 365, "delay_days": 1}
        return StudyDesign.model_validate(
            death_fields | {"kind": "exposure", "exposure": admission_codes[:1]}
        ), selection
    return StudyDesign(kind="exposure"), selection
