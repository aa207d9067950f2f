"""Frequency matching of controls to cases."""

import numpy as np
import polars as pl

from nearkin.core.errors import InputError
from nearkin.events.design.attributes import is_age
from nearkin.events.design.design import MatchingConfig
from nearkin.events.readers.cells import read_values
from nearkin.events.timelines import normalize_column
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import ColumnNameResolver


def find_unmatched_controls(table: Table, ids: pl.Series, is_case: pl.Series, matching: MatchingConfig) -> pl.Series:
    """Return a mask of the controls that frequency matching drops.

    Each stratum keeps all its cases and a random sample of up to `matching.controls` controls per case. Rows where
    `is_case` is null (unknown outcome) are kept. The result does not depend on row order.
    """
    names = ColumnNameResolver(table.cells.columns)
    strata = {f"by {index}": table.get_column(names.resolve_name(column)) for index, column in enumerate(matching.by)}
    frame = pl.DataFrame({"id": ids, "is_case": is_case, **strata}).with_columns(map(normalize_column, strata))
    band = pl.lit(0.0)
    if matching.age_years:
        if (age := next(filter(is_age, table.cells.columns), None)) is None:
            raise InputError("The patients have no age or date of birth to match by. Match without age.")
        band = pl.lit(read_values(table, age)["value"]) // matching.age_years
    draws = pl.Series(np.random.default_rng(matching.seed).random(len(ids))).gather(ids.rank("ordinal") - 1)
    stratum = ["band", *strata]
    max_controls = pl.col("is_case").sum().over(stratum) * matching.controls
    draw_rank = pl.col("draw").rank("ordinal").over("is_case", *stratum)
    is_unmatched = ~pl.col("is_case") & (draw_rank > max_controls)
    return frame.with_columns(band=band, draw=draws).select(is_unmatched.fill_null(False)).to_series()
