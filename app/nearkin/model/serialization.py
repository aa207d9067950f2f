"""Conversion between dataclasses of arrays and the flat dictionaries in which models are stored.

Each field declares its `StorageKey`, so renaming a field never changes what is stored.
"""

from dataclasses import dataclass, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np

from nearkin.core.errors import StorageFormatError
from nearkin.core.types import Arrays


@dataclass(frozen=True)
class StorageKey:
    """The stored name of a field, given as `Annotated[Floats, StorageKey("name")]`. It must never change."""

    name: str


def flatten_record(record: Any, prefix: str = "") -> Arrays:
    """Return each field of `record` under its dotted path of keys. A field is an array, a float or such a dataclass."""
    if not is_dataclass(record):
        return {prefix: np.asarray(record)}
    arrays: Arrays = {}
    for field_name, _, path in _list_stored_fields(type(record), prefix):
        arrays |= flatten_record(getattr(record, field_name), path)
    return arrays


def restore_record[Record](record_type: type[Record], arrays: Arrays, prefix: str = "") -> Record:
    """Return the record that `flatten_record` stored under `prefix`. Raise StorageFormatError if a key is missing."""
    values: dict[str, Any] = {}
    for field_name, field_type, path in _list_stored_fields(record_type, prefix):
        if isinstance(field_type, type) and is_dataclass(field_type):
            values[field_name] = restore_record(field_type, arrays, path)
        elif path not in arrays:
            raise StorageFormatError(
                f"The stored model lacks the array {path!r} of {record_type.__name__}.{field_name}."
            )
        else:
            values[field_name] = float(arrays[path]) if field_type is float else arrays[path]
    return record_type(**values)


def _list_stored_fields(record_type: Any, prefix: str) -> list[tuple[str, Any, str]]:
    """Return the name, type and stored path of each field of `record_type`."""
    stored_fields = []
    for field_name, hint in get_type_hints(record_type, include_extras=True).items():
        match get_args(hint):
            case (field_type, StorageKey(name=key)):
                stored_fields.append((field_name, field_type, f"{prefix}.{key}" if prefix else key))
            case _:
                raise TypeError(f"{record_type.__name__}.{field_name} has no StorageKey.")
    return stored_fields
