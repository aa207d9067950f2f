"""The file format of a saved estimator: one npz archive of arrays, JSON metadata and Parquet. It holds no pickle."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nearkin.core.errors import StorageFormatError
from nearkin.core.types import Arrays
from nearkin.model.base.annotations import Ordering
from nearkin.model.graph.graph import Graph
from nearkin.model.serialization import flatten_record, restore_record
from nearkin.pipeline.frames import serialize_frame
from nearkin.pipeline.local_cohort import LocalCohort
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.schema.schema import Schema

FORMAT_VERSION = 1
_METHOD_PREFIX = "method."


def write_archive(path: Path, cohort: LocalCohort, patient_ids: pl.Series, attributes: dict[str, Any]) -> None:
    """Write `cohort` with its answers, and the estimator's JSON-serializable `attributes`, to `path`."""
    dataset, model = cohort.dataset, cohort.model
    metadata = {
        "format_version": FORMAT_VERSION,
        "schema": dataset.schema.model_dump(mode="json"),
        "settings": cohort.settings.model_dump(mode="json"),
        "answers": [
            {
                "annotator": ordering.annotator_id,
                "patient": ordering.patient,
                "shown": ordering.displayed_patients,
                "tiers": ordering.tiers,
            }
            for ordering in model.orderings.values()
        ],
        "skipped": sorted(cohort.skipped_questions),
        "estimator": attributes,
    }
    # Columns are named by position, so that no name of the user's can collide with "id".
    patients = pl.DataFrame(
        {"id": patient_ids} | {f"value {index}": column for index, column in enumerate(dataset.values)}
    )
    arrays: Arrays = {
        "metadata": np.frombuffer(json.dumps(metadata, default=np.generic.item).encode(), dtype=np.uint8),
        "patients": np.frombuffer(serialize_frame(patients), dtype=np.uint8),
        "labels": dataset.labels,
        **({} if dataset.groups is None else {"groups": dataset.groups}),
        **flatten_record(model.graph, "graph"),
        **{_METHOD_PREFIX + key: array for key, array in model.method_arrays.items()},
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    path.write_bytes(buffer.getvalue())


def read_archive(path: Path) -> tuple[LocalCohort, pl.Series, dict[str, Any]]:
    """Return the arguments of `write_archive`. Raise ValueError if the file is damaged or of a newer format."""
    content = path.read_bytes()
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            arrays = dict(archive)
        metadata = json.loads(arrays["metadata"].tobytes())
        if (format_version := metadata["format_version"]) > FORMAT_VERSION:
            raise StorageFormatError(f"It has format version {format_version}; this release reads {FORMAT_VERSION}.")
        patients = pl.read_parquet(arrays["patients"].tobytes())
        return _restore_cohort(metadata, arrays, patients), patients["id"], metadata["estimator"]
    except (KeyError, ValueError, StorageFormatError, zipfile.BadZipFile, zlib.error) as error:
        reason = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot load {str(path)!r} as a RiskEstimator. {reason}") from error


def _restore_cohort(metadata: dict[str, Any], arrays: Arrays, patients: pl.DataFrame) -> LocalCohort:
    schema, settings = Schema.model_validate(metadata["schema"]), CohortSettings.model_validate(metadata["settings"])
    values = {column.name: patients[f"value {index}"] for index, column in enumerate(schema.columns)}
    dataset = Dataset(
        schema,
        ids=list(map(str, range(patients.height))),
        values=pl.DataFrame(values or None, height=patients.height),
        labels=arrays["labels"],
        groups=arrays.get("groups"),
    )
    method_arrays = {
        key.removeprefix(_METHOD_PREFIX): array for key, array in arrays.items() if key.startswith(_METHOD_PREFIX)
    }
    graph = restore_record(Graph, arrays, "graph")
    orderings = [
        Ordering(answer["annotator"], answer["patient"], tuple(answer["shown"]), tuple(map(tuple, answer["tiers"])))
        for answer in metadata["answers"]
    ]
    skipped_questions = [(annotator_id, patient) for annotator_id, patient in metadata["skipped"]]
    return LocalCohort.from_stored_state(dataset, settings, graph, method_arrays, orderings, skipped_questions)
