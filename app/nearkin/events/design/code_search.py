"""Code search, and the resolution of a design's code patterns to event spellings."""

import difflib
from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel, Field

from nearkin.core.errors import InputError
from nearkin.events.readers.records import HealthRecords
from nearkin.events.timelines import gather_values, normalize_column
from nearkin.tables.schema.normalization import format_value, normalize_text

_MAX_CANDIDATES = 400  # text matches for which patients are counted; the shortest names have priority
_EXAMPLE_COUNT = 3  # descendant names listed for each match


class CodeMatch(BaseModel):
    """A code, ancestor or wildcard pattern that matches a search query."""

    code: str = Field(
        description="The value to use in a design. It includes descendants; a final * matches any suffix."
    )
    name: str
    kind: str
    codes: int = Field(description="The number of distinct codes in the records that it matches.")
    includes: list[str] = Field(description="The names of up to three descendant codes.")
    patients: int


def _build_code_index(records: HealthRecords) -> pl.DataFrame:
    """Return a row for each pair of a selectable `code` (itself or an ancestor) and a spelling `entry` it matches."""
    spellings = records.spellings.with_row_index("entry").drop_nulls("code")
    kinds = spellings.select("entry", "kind")
    ancestors = records.ancestors.rename({"ancestor": "code"}).join(kinds, on="entry")
    code_index = pl.concat([spellings.select(ancestors.columns), ancestors])
    return code_index.with_columns(key=normalize_column("code"), name=pl.coalesce("name", "code"))


def get_entry_mask(records: HealthRecords, codes: Sequence[str]) -> pl.Series:
    """Return a Boolean for each spelling: whether any of `codes` matches it.

    A kind prefix restricts a code: `drug:123` matches code 123 among drugs only.
    """
    code_index = _build_code_index(records)
    entry_mask = pl.repeat(False, len(records.spellings), eager=True)
    for code in codes:
        entry_mask = entry_mask.scatter(_find_entries(code_index, normalize_text(code)), True)
    return entry_mask


def validate_codes(records: HealthRecords, codes: Sequence[str]) -> None:
    """Raise `InputError`, with close matches, if any of `codes` matches no event, since it is probably a typo."""
    code_index = _build_code_index(records)
    for code in codes:
        if _find_entries(code_index, normalize_text(code)).is_empty():
            close_matches = difflib.get_close_matches(
                code[:100], code_index["code"].unique().sort().head(20_000).to_list(), n=3
            )
            hint = (
                f"Did you mean {' or '.join(map(format_value, close_matches))}?"
                if close_matches
                else "Search the codes by name."
            )
            raise InputError(f"No event has the code {format_value(code)}. {hint}")


def get_code_names(records: HealthRecords, codes: Sequence[str]) -> dict[str, str]:
    """Return the display name of each of `codes`, or the code itself if it has no name."""
    code_index = _build_code_index(records).sort("entry", descending=True)
    name_by_key = dict(code_index.select("key", "name").iter_rows())
    name_by_key |= dict(code_index.select(pl.concat_str("kind", "key", separator=":"), "name").iter_rows())
    return {code: name_by_key.get(normalize_text(code), code) for code in codes}


def has_code(records: HealthRecords, code: str) -> bool:
    """Return whether the pattern `code` matches any spelling in `records`."""
    return not _find_entries(_build_code_index(records), normalize_text(code)).is_empty()


def _find_entries(code_index: pl.DataFrame, code_pattern: str) -> pl.Series:
    keys = (pl.col("key"), pl.concat_str("kind", "key", separator=":"))
    predicates = (
        key.str.starts_with(code_pattern[:-1]) if code_pattern.endswith("*") else key == code_pattern for key in keys
    )
    return code_index.filter(pl.any_horizontal(predicates))["entry"].unique().sort()


def search_codes(records: HealthRecords, query: str, max_count: int = 20) -> list[CodeMatch]:
    """Return up to `max_count` codes, ancestors and groups whose code or name contains every word of `query`.

    Exact matches come first, then those with the most patients.
    """
    search_key = normalize_text(query).removesuffix("*")
    code_index = _build_code_index(records)
    text = (normalize_column("name") + " " + pl.col("key")).str.replace_all("_", " ")
    words = search_key.replace("_", " ").split()
    hits = code_index.filter(pl.lit(True), *(text.str.contains(word, literal=True) for word in words))
    candidates = hits.group_by("kind", "key").agg(pl.col("code", "name").first())
    candidates = candidates.sort(pl.col("name").str.len_chars(), "key").head(_MAX_CANDIDATES)
    members = candidates.join(code_index.select("kind", "key", "entry").unique(), on=["kind", "key"])

    prefix_matches = code_index.filter(pl.col("key").str.starts_with(search_key))
    if search_key and prefix_matches["key"].n_unique() > 1 and not prefix_matches["key"].str.contains(r"//|\|").any():
        wildcard_fields = {
            "key": f"{search_key}*",
            "code": f"{query.strip().removesuffix('*')}*",
            "name": "Every code that starts so",
        }
        members = pl.concat(
            [
                members,
                prefix_matches.with_columns(
                    **{field_name: pl.lit(value) for field_name, value in wildcard_fields.items()}
                )[members.columns],
            ]
        )

    entry_mask = pl.repeat(False, len(records.spellings), eager=True).scatter(members["entry"].unique(), True)
    entry_patients = records.rows.filter(gather_values(entry_mask)).select("entry", "patient").unique()
    patient_counts = (
        members.join(entry_patients, on="entry").group_by("kind", "key").agg(patients=pl.col("patient").n_unique())
    )
    entry_code, entry_name = gather_values(records.spellings["code"]), gather_values(records.spellings["name"])
    descendant_names = pl.coalesce("entry_name", "entry_code").filter(normalize_column("entry_code") != pl.col("key"))
    kind_counts = code_index.group_by("key").agg(kinds=pl.col("kind").n_unique())
    matches = (
        members.with_columns(entry_code=entry_code, entry_name=entry_name)
        .group_by("kind", "key")
        .agg(
            pl.col("code", "name").first(),
            codes=pl.col("entry_code").n_unique(),
            includes=descendant_names.unique().sort().head(_EXAMPLE_COUNT),
        )
        .join(patient_counts, on=["kind", "key"])
        .join(kind_counts, on="key", how="left")
        .with_columns(
            code=pl.when((pl.col("kinds") > 1) | pl.col("kinds").is_null())
            .then(pl.concat_str("kind", "code", separator=":"))
            .otherwise("code"),
            exact=(pl.col("key") == search_key) | (normalize_column("name") == search_key),
        )
        .sort("exact", "patients", "codes", "code", descending=[True, True, False, False])
        # a code and its single-member group
        .unique(["kind", "name", "codes", "patients"], keep="first", maintain_order=True)
    )
    return [CodeMatch.model_validate(row) for row in matches.head(max_count).iter_rows(named=True)]
