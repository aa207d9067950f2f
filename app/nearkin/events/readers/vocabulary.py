"""Code dictionaries (names and groups) and code hierarchies."""

import polars as pl

from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.files import (
    build_null_texts,
    cast_to_text,
    prefix_errors_with_file,
    read_columns,
    sanitize_texts,
)
from nearkin.events.readers.kinds import get_canonical_kind
from nearkin.events.readers.layout import FileMapping
from nearkin.events.timelines import normalize_column

# `ancestor` is a broader code that also matches the spelling `entry`, such as an OMOP ancestor or a group.
ANCESTOR_SCHEMA = pl.Schema({"ancestor": pl.String, "name": pl.String, "entry": pl.UInt32})
# An uploaded code dictionary. A null `kind` matches every kind.
DICTIONARY_SCHEMA = pl.Schema(
    {"kind": pl.String(), "key": pl.String(), "name": pl.String(), "groups": pl.List(pl.String)}
)


def _build_code_key(code: pl.Expr) -> pl.Expr:
    """Return the normalized code without periods, since published mappings write ICD 428.0 as 4280."""
    return normalize_column(code).str.replace_all(".", "", literal=True)


def read_dictionary(source: SourceFile, mapping: FileMapping) -> pl.DataFrame:
    """Return a code file as a `DICTIONARY_SCHEMA` frame. The file may repeat a code, once for each of its groups."""
    fields = {
        "code": mapping.code,
        "kind": mapping.kind_column,
        "name": mapping.name,
        "group": mapping.group,
        "title": mapping.group_name,
    }
    with prefix_errors_with_file(source.name):
        table = cast_to_text(read_columns(source, [column for column in fields.values() if column]))
    null_texts = build_null_texts(len(table.cells))
    rows = pl.DataFrame({field: table.get_column(column) if column else null_texts for field, column in fields.items()})
    rows = (
        rows.select(sanitize_texts(pl.all()))
        .drop_nulls("code")
        .with_columns(kind=normalize_column(pl.col("kind").fill_null(pl.lit(mapping.kind, pl.String))))
    )
    if mapping.group and not mapping.group_name and _has_group_names(rows):
        rows = rows.with_columns(title="name", name=pl.lit(None, pl.String))
    # Prefix a numeric group with its column name, so that its display label is meaningful.
    prefixed_group = pl.when(pl.col("group").str.contains(r"^[\d.]+$")).then(
        pl.lit(f"{mapping.group} ") + pl.col("group")
    )
    return (
        rows.group_by("kind", key=_build_code_key(pl.col("code")), maintain_order=True)
        .agg(
            pl.col("name").drop_nulls().first(),
            groups=pl.coalesce("title", prefixed_group, "group").drop_nulls().unique(),
        )
        .with_columns(pl.when(pl.col("groups").list.len() > 0).then(pl.col("groups").list.sort()))
        .select(DICTIONARY_SCHEMA.names())
    )


def _has_group_names(rows: pl.DataFrame) -> bool:
    """Return whether `name` is constant within each group, and therefore names the groups rather than the codes."""
    groups = rows.drop_nulls(["group", "name"]).group_by("group").agg(pl.col("name", "code").n_unique())
    return bool((groups["name"] == 1).all() and (groups["code"] > 1).any())


def remove_codes(dictionary: pl.DataFrame, old_codes: pl.Series, new_codes: pl.Series) -> pl.DataFrame:
    """Return the dictionary without the rows of those `old_codes` that are not among `new_codes`."""
    old_keys, new_keys = (
        set(pl.select(_build_code_key(pl.lit(codes))).to_series()) for codes in (old_codes, new_codes)
    )
    return dictionary.filter(~pl.col("key").is_in(list(old_keys - new_keys)))


def apply_dictionary(spellings: pl.DataFrame, dictionary: pl.DataFrame) -> pl.DataFrame:
    """Return `spellings` with the names and groups from `dictionary`.

    A dictionary row does not apply across canonical kinds: a diagnosis row never renames a procedure with the same
    code.
    """

    def map_canonical_kinds(frame: pl.DataFrame) -> pl.Expr:
        canonical_kinds = {kind: get_canonical_kind(kind) for kind in frame["kind"].drop_nulls().unique()}
        return pl.col("kind").replace_strict(canonical_kinds, default=None, return_dtype=pl.String)

    keyed_spellings = spellings.with_row_index("entry").with_columns(
        key=_build_code_key(pl.col("code")), canonical_kind=map_canonical_kinds(spellings)
    )
    pairs = keyed_spellings.join(
        dictionary.with_columns(canonical_kind=map_canonical_kinds(dictionary)),
        on="key",
        suffix="_dictionary",
        maintain_order="right",
    )
    matches = pairs.filter((pl.col("canonical_kind") == pl.col("canonical_kind_dictionary")).fill_null(True))
    ranked_matches = matches.sort(pl.col("kind").eq_missing(pl.col("kind_dictionary")), maintain_order=True)
    dictionary_values = ranked_matches.group_by("entry").agg(
        pl.col("name_dictionary", "groups_dictionary").drop_nulls().last()
    )
    merged_spellings = keyed_spellings.join(dictionary_values, on="entry", how="left", maintain_order="left")
    return merged_spellings.with_columns(
        name=pl.coalesce("name_dictionary", "name"), groups=pl.coalesce("groups_dictionary", "groups")
    ).select(spellings.columns)


def derive_ancestors(spellings: pl.DataFrame) -> pl.DataFrame:
    """Return each spelling's groups and path prefixes as an `ANCESTOR_SCHEMA` frame.

    For example, `ICU_ADMISSION` is a prefix of `ICU_ADMISSION//MICU`.
    """
    indexed_spellings = spellings.with_row_index("entry")
    frames = [indexed_spellings.select("entry", ancestor="groups").explode("ancestor")]
    paths = indexed_spellings.filter(pl.col("code").str.contains(r"//|\|"))
    for depth in range(4):
        prefix = pl.col("code").str.extract(rf"^((?:.+?(?://|\|)){{{depth}}}.+?)(?://|\|)")
        frames.append(paths.select("entry", ancestor=prefix))
    return pl.concat(frames).drop_nulls().select("ancestor", pl.lit(None, pl.String).alias("name"), "entry")
