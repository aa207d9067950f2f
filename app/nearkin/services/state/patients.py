"""A cohort's patients: their dataset, the keys that the log uses, and the aliases that clinicians see."""

import io
import math
import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import polars as pl

from nearkin.core.errors import NotFoundError
from nearkin.core.types import Bools, Ints
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.schema import Schema

_ALIAS_LETTERS = "BCDFGHJKLMNPRSTVWXZ"  # no vowels, so no words; none that reads as a digit


@dataclass(frozen=True)
class CohortPatients:
    """A dataset with each patient's key and alias. Lists and arrays have one item for each row of `dataset`."""

    dataset: Dataset
    keys: list[int]  # unlike row positions, never reused and stable across builds
    aliases: list[str]
    used_for_selection: Bools | None = None  # labels used for feature selection, which evaluation must exclude
    correction_sequences: Ints | None = None  # the entry that last changed each patient's values, or 0
    table_sequence: int = 0  # the log entry that these patients came from

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return the patients of a new cohort, with consecutive keys and random aliases."""
        return cls(dataset, list(range(len(dataset.ids))), generate_aliases(len(dataset.ids)))

    @cached_property
    def position_by_key(self) -> dict[int, int]:
        """The row index of each key."""
        return {key: position for position, key in enumerate(self.keys)}

    @cached_property
    def position_by_alias(self) -> dict[str, int]:
        """The row index of each alias."""
        return {alias: position for position, alias in enumerate(self.aliases)}

    @cached_property
    def position_by_id(self) -> dict[str, int]:
        """The row index of each patient id."""
        return {patient_id: position for position, patient_id in enumerate(self.dataset.ids)}

    def get_position(self, patient_id: str) -> int:
        """Return the row index of `patient_id`. Raise `NotFoundError` if it is not in the cohort."""
        if patient_id not in self.position_by_id:
            raise NotFoundError(f"The cohort has no patient {patient_id!r}.")
        return self.position_by_id[patient_id]

    def downcast_binary_columns(self) -> Self:
        """Return a copy with binary columns as float32, to reduce the memory of a loaded model."""
        binary_names = {column.name for column in self.dataset.schema.columns if column.binary}
        values = [column.cast(pl.Float32) if column.name in binary_names else column for column in self.dataset.values]
        return replace(self, dataset=replace(self.dataset, values=pl.DataFrame(values)))

    def to_parquet(self) -> bytes:
        """Return the `patients` snapshot. Columns are named by index, so that user names cannot collide."""
        columns = {"key": self.keys, "id": self.dataset.ids, "alias": self.aliases}
        optional_columns = {
            "spent": self.used_for_selection,
            "corrected": self.correction_sequences,
            "group": self.dataset.groups,
        }
        present_columns = {name: column for name, column in optional_columns.items() if column is not None}
        labels = {f"outcome {index}": column for index, column in enumerate(self.dataset.labels.T)}
        values = {f"value {index}": column for index, column in enumerate(self.dataset.values)}
        display_columns = {f"displayed {index}": column for index, column in enumerate(self.dataset.displayed)}
        buffer = io.BytesIO()
        pl.DataFrame(columns | present_columns | labels | values | display_columns).write_parquet(buffer)
        return buffer.getvalue()

    @classmethod
    def from_parquet(cls, data: bytes, schema: Schema, table_sequence: int = 0) -> Self:
        """Return the patients in `data`, as written by `to_parquet` with this `schema`."""
        frame = pl.read_parquet(data)
        labels = np.column_stack([frame[f"outcome {index}"].to_numpy() for index in range(len(schema.outcomes))])
        values, display_values = (
            pl.DataFrame({column.name: frame[f"{prefix} {index}"] for index, column in enumerate(columns)})
            for prefix, columns in (("value", schema.columns), ("displayed", schema.displayed))
        )
        groups, used_for_selection, correction_sequences = (
            frame[name].to_numpy() if name in frame else None for name in ("group", "spent", "corrected")
        )
        dataset = Dataset(schema, frame["id"].to_list(), values, labels, display_values, groups)
        return cls(
            dataset,
            frame["key"].to_list(),
            frame["alias"].to_list(),
            used_for_selection,
            correction_sequences,
            table_sequence,
        )


def generate_aliases(count: int, existing_aliases: Collection[str] = ()) -> list[str]:
    """Return `count` unique aliases, such as KT-482, drawn at random so that they reveal no id or row."""
    prefixes = [first + second for first in _ALIAS_LETTERS for second in _ALIAS_LETTERS]
    total_count, used_aliases = count + len(existing_aliases), set(existing_aliases)
    digit_count = max(3, math.ceil(math.log10(4 * total_count / len(prefixes))))
    draws = np.random.default_rng(secrets.randbits(128)).choice(
        len(prefixes) * 10**digit_count, total_count, replace=False
    )
    aliases = (f"{prefixes[draw % len(prefixes)]}-{draw // len(prefixes):0{digit_count}}" for draw in draws.tolist())
    return list(islice((alias for alias in aliases if alias not in used_aliases), count))
