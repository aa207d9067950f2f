"""Reader for the OMOP Common Data Model, versions 5.3 and 5.4."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from nearkin.events.readers.cells import match_id_indices, read_times
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import cast_to_text, prefix_errors_with_file, read_columns, read_patient_rows
from nearkin.events.readers.kinds import DEATH_KIND
from nearkin.events.readers.layout import FileMapping
from nearkin.events.readers.vocabulary import ANCESTOR_SCHEMA
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import normalize_text

# Each table's kind, the prefix of its concept and source columns, and its date.
_EVENT_TABLES = {
    "condition_occurrence": ("diagnosis", "condition", "condition_start_date"),
    "drug_exposure": ("drug", "drug", "drug_exposure_start_date"),
    "procedure_occurrence": ("procedure", "procedure", "procedure_date"),
    "device_exposure": ("device", "device", "device_exposure_start_date"),
    "measurement": ("measurement", "measurement", "measurement_date"),
    "observation": ("observation", "observation", "observation_date"),
    "visit_occurrence": ("visit", "visit", "visit_start_date"),
}
_STANDARD_TABLES = ("person", "death", "observation_period", "concept", "concept_ancestor")
# Derived tables, such as eras, would duplicate events. The others contain no clinical features.
_IGNORED_TABLE_PATTERNS = (
    "_era",
    "cohort",
    "cost",
    "note",
    "payer",
    "visit_detail",
    "specimen",
    "episode",
    "concept",
    "source_to",
)
_DEMOGRAPHIC_CONCEPTS = {
    "8507": "male",
    "8532": "female",
    "8515": "Asian",
    "8516": "Black or African American",
    "8527": "White",
    "8557": "Native Hawaiian or other Pacific Islander",
    "8657": "American Indian or Alaska Native",
    "38003563": "Hispanic or Latino",
    "38003564": "not Hispanic or Latino",
}
ID_COLUMN, BIRTH_COLUMN = "person_id", "birth date"


def detect_file_mappings(sources: Sequence[SourceFile], heads: Mapping[str, Table]) -> list[FileMapping]:
    """Return a mapping for each OMOP table, or an empty list if `sources` has no OMOP `person` table."""
    headers = {
        source: {normalize_text(header): header for header in heads[source.name].cells.columns} for source in sources
    }
    if not any(source.stem == "person" and "gender_concept_id" in headers[source] for source in sources):
        return []
    has_names = any(source.stem == "concept" for source in sources)
    mappings = []
    for source, header in headers.items():
        if source.stem in _STANDARD_TABLES:
            mappings.append(FileMapping(file=source.name, role="standard"))
        elif (table := _find_event_table(header)) is not None:
            kind, prefix, date = table
            mappings.append(
                FileMapping(
                    file=source.name,
                    role="events",
                    kind=kind,
                    patient=header[ID_COLUMN],
                    time=header[date],
                    code=header[f"{prefix}_concept_id"],
                    name=header.get(f"{prefix}_source_value"),
                    value=header.get("value_as_number"),
                    result=header.get("value_as_concept_id"),
                    unit=header.get("unit_concept_id" if has_names else "unit_source_value"),
                )
            )
        elif any(part in source.stem for part in _IGNORED_TABLE_PATTERNS) or any(
            name.endswith("_concept_id") for name in header
        ):
            mappings.append(FileMapping(file=source.name, role="ignore"))
    return mappings


def _find_event_table(header: Mapping[str, str]) -> tuple[str, str, str] | None:
    """Return the `_EVENT_TABLES` item that matches `header`. Matching by columns recognizes each shard of a table."""
    tables = _EVENT_TABLES.values()
    return next((table for table in tables if {ID_COLUMN, f"{table[1]}_concept_id", table[2]} <= header.keys()), None)


def _normalize_id(column: str) -> pl.Expr:
    """Return concept ids as text, without the `.0` that exports often append, and with null for concept 0."""
    return pl.col(column).cast(pl.String).str.strip_chars().str.strip_suffix(".0").replace("0", None)


def read_patient_table(tables: Mapping[str, SourceFile]) -> Table:
    """Return each person's id, birth date, sex, race, ethnicity, clinic and provider.

    `tables` is keyed by table name.
    """
    with prefix_errors_with_file(tables["person"].name):
        table = read_patient_rows(tables["person"])
    cells = table.cells.rename(normalize_text)

    def get_optional_column(column: str) -> pl.Expr:
        return _normalize_id(column) if column in cells.columns else pl.lit(None, pl.String)

    def get_concept_name(prefix: str) -> pl.Expr:
        concept_name = get_optional_column(f"{prefix}_concept_id").replace_strict(_DEMOGRAPHIC_CONCEPTS, default=None)
        return pl.coalesce(concept_name, get_optional_column(f"{prefix}_source_value").str.replace_all("_", " "))

    month, day = (
        get_optional_column("month_of_birth").fill_null("7"),
        get_optional_column("day_of_birth").fill_null("1"),
    )
    patients = cells.select(
        pl.col(ID_COLUMN).str.strip_suffix(".0"),
        pl.concat_str(get_optional_column("year_of_birth"), month, day, separator="-").alias(BIRTH_COLUMN),
        sex=get_concept_name("gender"),
        race=get_concept_name("race"),
        ethnicity=get_concept_name("ethnicity"),
        clinic=get_optional_column("care_site_id"),
        provider=get_optional_column("provider_id"),
    )
    return replace(
        table,
        cells=patients.select(column.name for column in patients if column.count() or column.name == BIRTH_COLUMN),
    )


def read_follow_up(tables: Mapping[str, SourceFile], ids: pl.Series) -> dict[str, pl.DataFrame]:
    """Return the frames `death` and `periods` (observation periods), for those tables that were uploaded.

    Each has `patient`, an index into `ids`, and times in days since 1970.
    """
    table_specs = {
        DEATH_KIND: ("death", {"death": "death_date"}),
        "periods": (
            "observation_period",
            {time_name: f"observation_period_{time_name}_date" for time_name in ("start", "end")},
        ),
    }
    frames = {}
    for name, (table_name, columns) in table_specs.items():
        if source := tables.get(table_name):
            with prefix_errors_with_file(source.name):
                table = read_columns(source, [ID_COLUMN, *columns.values()])
                times = {time_name: read_times(table, column, "dates") for time_name, column in columns.items()}
                frames[name] = pl.DataFrame(
                    {"patient": match_id_indices(table.get_column(ID_COLUMN), ids), **times}
                ).drop_nulls()
    return frames


def describe_codes(spellings: pl.DataFrame, tables: Mapping[str, SourceFile]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `spellings` with concept names and with drugs grouped by ingredient, and their ancestor concepts.

    The second frame has `ANCESTOR_SCHEMA`.
    """
    spellings = spellings.with_columns(
        concept=_normalize_id("code"), unit=_normalize_id("unit"), result=_normalize_id("result")
    )
    ancestors = pl.DataFrame(schema={"ancestor": pl.String, "concept": pl.String})
    if source := tables.get("concept_ancestor"):
        columns = {"ancestor_concept_id": "ancestor", "descendant_concept_id": "concept"}
        ancestors = _read_vocabulary_rows(source, columns, "descendant_concept_id", spellings["concept"])
        ancestors = ancestors.with_columns(_normalize_id("ancestor"))

    columns = {"concept_id": "concept", "concept_name": "name", "concept_class_id": "class", "concept_code": "symbol"}
    concepts = pl.DataFrame(schema=dict.fromkeys(columns.values(), pl.String))
    if source := tables.get("concept"):
        concept_ids = pl.concat([spellings["concept"], spellings["unit"], spellings["result"], ancestors["ancestor"]])
        concepts = _read_vocabulary_rows(source, columns, "concept_id", concept_ids).unique("concept")

    def get_concept_field(column: str, field: str) -> pl.Expr:
        return pl.col(column).replace_strict(concepts["concept"], concepts[field], default=None, return_dtype=pl.String)

    ancestors = ancestors.with_columns(name=get_concept_field("ancestor", "name"))
    ingredients = ancestors.filter(get_concept_field("ancestor", "class") == "Ingredient")
    groups = ingredients.group_by("concept").agg(groups=pl.col("name").unique().sort())
    descriptions = (
        spellings.drop("groups")
        .join(groups, on="concept", how="left", maintain_order="left")
        .with_columns(
            # An unmapped concept falls back to its source value.
            code=pl.coalesce("concept", "name"),
            name=pl.coalesce(get_concept_field("concept", "name"), "name"),
            unit=pl.coalesce(get_concept_field("unit", "symbol"), "unit"),
            result=pl.coalesce(get_concept_field("result", "name"), "result"),
        )
    )
    lineage = descriptions.with_row_index("entry").select("entry", "concept").join(ancestors, on="concept")
    return descriptions.drop("concept"), lineage.filter(pl.col("ancestor") != pl.col("concept")).select(
        ANCESTOR_SCHEMA.names()
    )


def _read_vocabulary_rows(
    source: SourceFile, columns: Mapping[str, str], id_column: str, concept_ids: pl.Series
) -> pl.DataFrame:
    """Return the rows of a vocabulary table whose `id_column` is in `concept_ids`, renamed by `columns`."""
    with prefix_errors_with_file(source.name):
        table = read_columns(
            source, list(columns), _normalize_id(id_column).is_in(concept_ids.drop_nulls().unique().implode())
        )
    return cast_to_text(table).cells.with_columns(_normalize_id(id_column)).rename(dict(columns))
