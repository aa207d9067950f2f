"""Reader for the eICU Collaborative Research Database."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.layout import FileMapping
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import normalize_text

_STAY_ID_COLUMN = "patientunitstayid"
# Each table's event kind and columns. Of two timestamps the later is used, since only then was the fact known.
_EVENT_TABLES = [
    ("diagnosis", {"time": "diagnosisoffset", "code": "diagnosisstring"}),
    ("treatment", {"time": "treatmentoffset", "code": "treatmentstring"}),
    ("past history", {"time": "pasthistoryenteredoffset", "code": "pasthistorypath"}),
    (
        "drug",
        {"time": "drugstartoffset", "code": "drughiclseqno", "name": "drugname", "cancelled": "drugordercancelled"},
    ),
    ("home drug", {"time": "drugenteredoffset", "code": "drughiclseqno", "name": "drugname"}),
    ("infusion", {"time": "infusionoffset", "code": "drugname", "name": "drugname"}),
    (
        "measurement",
        {
            "time": "labresultoffset",
            "code": "labname",
            "name": "labname",
            "value": "labresult",
            "unit": "labmeasurenamesystem",
        },
    ),
]
ADMISSION_COLUMNS = {
    "apacheadmissiondx": "admission diagnosis",
    "admissionheight": "height",
    "admissionweight": "weight at admission",
    "unittype": "unit",
    "unitadmitsource": "admitted from",
}
OUTCOME_COLUMN, OUTCOME_TIME_COLUMN, ADVERSE_LEVEL = "hospitaldischargestatus", "hospitaldischargeoffset", "Expired"


def detect_file_mappings(sources: Sequence[SourceFile], heads: Mapping[str, Table]) -> list[FileMapping]:
    """Return a mapping for each eICU table, or an empty list if `sources` has no eICU patient table."""
    mappings = []
    for source in sources:
        header = {normalize_text(name): name for name in heads[source.name].cells.columns}
        if _STAY_ID_COLUMN not in header:
            continue
        if "uniquepid" in header:
            mappings.append(
                FileMapping(
                    file=source.name, role="patients", patient=header[_STAY_ID_COLUMN], person=header["uniquepid"]
                )
            )
            continue
        mapping = FileMapping(file=source.name, role="ignore", patient=header[_STAY_ID_COLUMN])
        for kind, columns in _EVENT_TABLES:
            if set(columns.values()) <= header.keys():
                column_fields: dict[str, Any] = {field: header[column] for field, column in columns.items()}
                mapping = FileMapping(
                    file=source.name, role="events", kind=kind, patient=header[_STAY_ID_COLUMN], **column_fields
                )
        mappings.append(mapping)
    return mappings if any(mapping.role == "patients" for mapping in mappings) else []


def describe_codes(spellings: pl.DataFrame) -> pl.DataFrame:
    """Return `spellings` with short names for drugs, and names and groups for hierarchical codes.

    An example of such a code is `renal|disorder of kidney|acute renal failure|due to sepsis`.
    """
    code, kind = pl.col("code"), pl.col("kind")
    segments = code.str.split("|")
    is_path = segments.list.len() > 2
    # Group by the third segment, which is the diagnosis or treatment. Later segments are too sparse to be features.
    category = segments.list.get(2, null_on_oob=True)
    history = code.str.extract_groups(r"(?:Organ Systems/.*?(?:\(R\))?/|Options/)(?:([^/]+)/)*?([^/]+)$").struct
    topic, detail = history["1"], history["2"]
    contains_topic = detail.str.to_lowercase().str.contains(topic.str.to_lowercase(), literal=True)
    is_detail_sufficient = (
        topic.is_null() | contains_topic | detail.str.contains(r"[A-Z]{2}| - ") | (detail.str.len_chars() > 24)
    )
    drug_name = pl.col("name").str.replace(r"^.* : |^\d.* - ", "").str.replace(r"\s+[\d.(].*$", "").str.to_lowercase()
    name = (
        pl.when(is_path)
        .then(segments.list.slice(2).list.join(", "))
        .when(kind == "past history")
        .then(pl.when(is_detail_sufficient).then(detail).otherwise(topic + ": " + detail))
        .when(kind.is_in(["drug", "home drug"]))
        .then(drug_name)
        .otherwise("name")
    )
    is_uninformative = code.str.contains(r"Obtain Options/(Performed|Not Performed|Not Obtainable)$")
    return spellings.with_columns(
        name=name, groups=pl.when(is_path).then(pl.concat_list(category)), code=pl.when(~is_uninformative).then(code)
    )
