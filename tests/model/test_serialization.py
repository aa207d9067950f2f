import hashlib
import io
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from nearkin.concepts.results import compute_concept_id
from nearkin.concepts.rules import Condition, EventCode, Link, Rule
from nearkin.core.errors import StorageFormatError
from nearkin.core.types import Floats
from nearkin.db import cohort_log
from nearkin.model.serialization import StorageKey, flatten_record, restore_record


@dataclass
class Inner:
    renamed_weight: Annotated[float, StorageKey("weight")]


@dataclass
class Outer:
    inner: Annotated[Inner, StorageKey("part")]
    logits: Annotated[Floats, StorageKey("scores")]


def test_round_trip_uses_storage_keys_instead_of_field_names():
    arrays = cohort_log.deserialize_arrays(
        cohort_log.serialize_arrays(flatten_record(Outer(Inner(0.25), np.arange(2.0)), "0"))
    )
    assert set(arrays) == {"0.part.weight", "0.scores"}
    restored = restore_record(Outer, arrays, "0")
    assert (restored.inner, restored.logits.tolist()) == (Inner(0.25), [0, 1])


def test_restore_record_rejects_missing_float():
    with pytest.raises(StorageFormatError, match=r"0\.part\.weight"):
        restore_record(Outer, {"0.scores": np.zeros(2)}, "0")


def test_deserialize_arrays_rejects_newer_format_version():
    buffer = io.BytesIO()
    np.savez(buffer, **{"format version": cohort_log.ARRAY_FORMAT_VERSION + 1})
    with pytest.raises(StorageFormatError, match="format version 2"):
        cohort_log.deserialize_arrays(buffer.getvalue())


def test_rule_id_is_hash_of_released_json():
    first = Condition((EventCode("measurement", "Größe"),), limit=0.0, below=True, recent=30)
    rule = Rule((first, Condition((EventCode("drug", "A"),))), (Link(0, 1, False, None),))
    released_json = (
        '{"conditions":[{"codes":[["measurement","Größe",false]],"limit":0.0,"below":true,"recent":30},'
        '{"codes":[["drug","A",false]]}],"links":[{"first":0,"second":1,"ordered":false,"within":null}]}'
    )
    assert compute_concept_id(rule) == hashlib.sha256(released_json.encode()).hexdigest()[:12]
