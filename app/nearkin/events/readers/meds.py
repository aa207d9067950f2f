"""Reader for the Medical Event Data Standard (MEDS): shards of subject_id, time, code and value."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from nearkin.events.readers.cells import read_times
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import prefix_errors_with_file, read_columns, trim_texts
from nearkin.events.readers.kinds import DEATH_KIND, get_canonical_kind
from nearkin.events.readers.layout import FileMapping
from nearkin.events.readers.vocabulary import ANCESTOR_SCHEMA
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import split_label_and_unit

ID_COLUMN, BIRTH_COLUMN = "subject_id", "birth date"
BIRTH_CODE, DEATH_CODE = "MEDS_BIRTH", "MEDS_DEATH"
_MAX_STATIC_COLUMNS = 200  # only the most frequent static code families become patient columns
_PLACEHOLDER_TOKENS = {"UNK", "START", "STOP", "END", ""}
_ACRONYMS = {"ICU", "ED", "DRG", "HCPCS", "CPT"}
_ADMINISTERED_PATTERN = re.compile(
    r"(?!.*\b(not|hold|held)\b).*(administered|given|started|applied|flushed|confirmed|stopped).*", re.I
)


def detect_file_mappings(sources: Sequence[SourceFile], heads: Mapping[str, Table]) -> list[FileMapping]:
    """Return mappings for the MEDS shards and metadata files, or an empty list if `sources` has no shard."""
    headers = {source: set(heads[source.name].cells.columns) for source in sources}
    mappings = [
        FileMapping(
            file=source.name,
            role="events",
            patient=ID_COLUMN,
            time="time",
            code="code",
            value="numeric_value",
            result="text_value" if "text_value" in header else None,
        )
        for source, header in headers.items()
        if {ID_COLUMN, "time", "code", "numeric_value"} <= header
    ]
    for source, header in headers.items() if mappings else ():
        if source.stem == "codes" and "description" in header:
            mappings.append(FileMapping(file=source.name, role="standard"))
        elif source.stem == "subject_splits":
            mappings.append(FileMapping(file=source.name, role="ignore"))
    return mappings


def read_patient_table(shards: Sequence[SourceFile]) -> Table:
    """Return each subject's id and birth date, and a column for each static (untimed) code family, such as GENDER."""
    ids, static_frames = [], []
    for source in shards:
        with prefix_errors_with_file(source.name):
            table = read_columns(source, [ID_COLUMN, "time", "code", "numeric_value"])
            rows = table.cells.with_columns(time=read_times(table, "time", "dates"))
        ids.append(trim_texts(rows[ID_COLUMN].unique()))
        rows = rows.filter(pl.col("time").is_null() | pl.col("code").cast(pl.String).str.starts_with(BIRTH_CODE))
        family, level = (pl.col("code").cast(pl.String).str.splitn("//", 2).struct[part] for part in (0, 1))
        birth_date = pl.col("time").floor().cast(pl.Int32).cast(pl.Date).cast(pl.String)
        static_frames.append(
            rows.select(
                trim_texts(rows[ID_COLUMN]),
                column=pl.when(family == BIRTH_CODE).then(pl.lit(BIRTH_COLUMN)).otherwise(family.str.to_lowercase()),
                cell=pl.coalesce(birth_date, trim_texts(rows["numeric_value"]), level, pl.lit("yes")),
            )
        )
    patients = pl.concat(ids).drop_nulls().unique().sort().to_frame(ID_COLUMN)
    static_values = pl.concat(static_frames).drop_nulls()
    ranked_columns = static_values.group_by("column").len().sort("len", "column", descending=[True, False])["column"]
    for column in dict.fromkeys([BIRTH_COLUMN, *ranked_columns.head(_MAX_STATIC_COLUMNS)]):
        if column != ID_COLUMN:
            cells = (
                static_values.filter(pl.col("column") == column)
                .group_by(ID_COLUMN)
                .agg(pl.col("cell").min().alias(column))
            )
            patients = patients.join(cells, on=ID_COLUMN, how="left", maintain_order="left")
    return Table.from_cells(patients)


def describe_codes(spellings: pl.DataFrame, tables: Mapping[str, SourceFile]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `spellings` with kinds, names and units from the metadata or the code's segments, and their parent codes.

    The second frame has `ANCESTOR_SCHEMA`.
    """
    metadata = pl.DataFrame(schema={"code": pl.String, "description": pl.String})
    ancestors = pl.DataFrame(schema=ANCESTOR_SCHEMA)
    if source := tables.get("codes"):
        with prefix_errors_with_file(source.name):
            metadata = read_columns(source).cells.cast({"code": pl.String, "description": pl.String})
    if metadata.schema.get("parent_codes") == pl.List(pl.String):
        parents = metadata.select("code", ancestor="parent_codes").explode("ancestor").drop_nulls()
        lineage = spellings.with_row_index("entry").select("entry", "code").join(parents, on="code")
        ancestors = lineage.select("ancestor", pl.lit(None, pl.String).alias("name"), "entry")
    descriptions = dict(metadata.select("code", "description").drop_nulls().iter_rows())
    parsed_codes = [_parse_code(code, descriptions.get(code)) for code in spellings["code"]]
    parts = pl.DataFrame(parsed_codes, schema=dict.fromkeys(["kind", "name", "unit"], pl.String), orient="row")
    described_codes = spellings.with_columns(parts["kind"], parts["name"], unit=pl.coalesce(parts["unit"], "unit"))
    return described_codes.with_columns(pl.when(~pl.col("code").str.starts_with(BIRTH_CODE)).then("code")), ancestors


def _parse_code(code: str | None, description: str | None) -> tuple[str, str | None, str | None]:
    """Return the kind, name and unit of a code such as `LAB//50893//mg/dL` or `MEDICATION//START//Insulin`."""
    family, *parts = (code or "").split("//")
    if family == DEATH_CODE:
        return DEATH_KIND, "Death", None
    if not parts:  # such as `Weight (Lbs)`, `ED_OUT` or `ICD10CM/I10`
        label, unit = split_label_and_unit(family)
        is_opaque = "/" in label or label.isdigit()
        kind = get_canonical_kind(family.partition("/")[0]) or ("measurement" if unit else "event")
        return kind, description or (None if is_opaque else label), unit
    kind = get_canonical_kind(family.partition("_")[0]) or "event"
    words = [" ".join(part.split()) for part in parts if part not in _PLACEHOLDER_TOKENS]
    if kind == "measurement" or (len(parts) == 2 and parts[0].isdigit()):
        name = words[0] if words and not words[0].isdigit() else None
        return "measurement", description or name, words[1] if len(words) > 1 else None
    if kind == "drug":  # an administered dose is named as the drug; a withheld dose keeps its status in the name
        description = description and re.sub(r" Injection\b.*", "", description)
        status = [word.lower() for word in words[1:] if not _ADMINISTERED_PATTERN.fullmatch(word)]
        words = [] if parts[0] == "UNK" else words[:1] + status
    words = [word for word in words if not re.fullmatch(r"[A-Z]?[\d.]+|[\dA-Z]*\d[\dA-Z]*|ICD", word)]
    if kind == "event":
        topic = " ".join(word if word in _ACRONYMS else word.lower() for word in family.split("_"))
        return kind, description or ": ".join([topic, ", ".join(words)] if words else [topic]), None
    return kind, description or ", ".join(words) or None, None
