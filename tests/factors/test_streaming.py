"""Tests that streaming a file gives the same results as importing it in memory."""

import gzip
import json
import subprocess

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mutual_info_score

from nearkin.core.errors import InputError
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import build_criterion
from nearkin.factors.discretization import discretize_dataset
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from nearkin.factors.streaming import open_information
from nearkin.tables.io.chunks import read_chunks
from nearkin.tables.io.reader import read_table
from nearkin.tables.io.spool import open_spool
from nearkin.tables.loading import apply_import_plan
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.streaming import ArrayColumn, StreamedTable
from tests.support import NEARKIN_EXECUTABLE, generate_cohort_table

PLAN = ImportPlan(id_column="patient_id", outcomes=["outcome"])
SMALL_CHUNK_BYTES = 15_000


@pytest.fixture(scope="module")
def table():
    """Return a table in which some column types can be inferred only from late rows."""
    rows = np.arange(1_500)
    table = generate_cohort_table(1_500, known_count=1_400)
    table["diagnosis"] = np.where(rows < 600, (250 + rows % 3).astype(str), [f"V{50 + row % 9}" for row in rows])
    table["seen"] = [f"{1 + row % (12 if row < 900 else 28):02}/03/2024" for row in rows]
    table["late"] = np.where(rows > 1_200, (rows % 5).astype(str), "")
    table["ward"] = np.where(rows % 4, 'East,\n"old" wing', np.where(rows < 1_300, "Süd", "SÜD"))
    table["patient"] = rows // 3
    return table


FILE_ENCODERS = {
    "plain": lambda table: table.to_csv(index=False).encode(),
    "gzip": lambda table: gzip.compress(table.to_csv(index=False).encode()),
    "windows": lambda table: table.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "utf-16": lambda table: table.to_csv(index=False, sep="\t").encode("utf-16"),
    "titled": lambda table: f"Export of March\n\n{table.to_csv(index=False)}\nSource: the registry\n".encode(),
    "row names": lambda table: table.to_csv(index_label=False).encode(),
}


def write_table_file(tmp_path, data):
    (path := tmp_path / "table").write_bytes(data)
    return path


@pytest.mark.parametrize("variant", FILE_ENCODERS)
def test_read_chunks_matches_full_table_rows_and_lines(tmp_path, table, variant):
    data = FILE_ENCODERS[variant](table)
    expected, chunks = (
        read_table(data),
        list(read_chunks(write_table_file(tmp_path, data), chunk_bytes=SMALL_CHUNK_BYTES)),
    )
    assert len(chunks) > 3
    assert pl.concat(chunk.cells for chunk in chunks).equals(expected.cells)
    assert np.array_equal(np.concatenate([chunk.lines for chunk in chunks]), expected.lines)


def test_read_chunks_splits_parquet(tmp_path, table):
    pl.read_csv(FILE_ENCODERS["plain"](table), infer_schema_length=None).write_parquet(path := tmp_path / "table[1]")
    chunks = list(read_chunks(path, chunk_bytes=4_000))
    assert len(chunks) > 3
    assert pl.concat(chunk.cells for chunk in chunks).equals(read_table(path.read_bytes()).cells)


@pytest.mark.parametrize(("chunk_bytes", "partition_cells"), [(10**7, 10**7), (SMALL_CHUNK_BYTES, 3_000)])
@pytest.mark.parametrize("variant", ["plain", "windows"])
def test_streamed_selection_matches_uploaded_cohort(tmp_path, table, variant, chunk_bytes, partition_cells):
    data = FILE_ENCODERS[variant](table)
    plan = PLAN.apply_overrides(filters=[{"column": "age", "action": "drop", "minimum": 75}])
    dataset = apply_import_plan(read_table(data), plan).unscreened_dataset
    labeled_rows = np.flatnonzero(dataset.labels[:, 0] >= 0)
    uploaded = InformationEstimator(
        [Partition.from_codes(discretize_dataset(dataset, labeled_rows), dataset.labels[labeled_rows, 0], 2)]
    )

    chunks = read_chunks(write_table_file(tmp_path, data), chunk_bytes=chunk_bytes)
    with open_information(chunks, plan, print, partition_cells) as (names, streamed):
        assert names == [column.name for column in dataset.schema.columns]
        for name in ("jmi", "miq", "cmim"):
            assert select_features(streamed, build_criterion(name), 20) == select_features(
                uploaded, build_criterion(name), 20
            )


def test_streamed_table_typed_by_sample_matches_full_typing(tmp_path, table, monkeypatch):
    monkeypatch.setattr("nearkin.tables.streaming._SAMPLE_ROWS", 200)
    monkeypatch.setattr("nearkin.tables.streaming._ROW_BATCH_SIZE", 300)
    path = write_table_file(tmp_path, FILE_ENCODERS["plain"](table.assign(rare=np.arange(1_500) == 1_234)))

    def read_columns(max_in_memory_rows):
        with open_spool() as spool:
            typed_columns = StreamedTable(
                read_chunks(path, chunk_bytes=SMALL_CHUNK_BYTES), PLAN, spool, max_in_memory_rows
            ).iter_columns()
            return {column.name: column.values for column in typed_columns if isinstance(column, ArrayColumn)}

    expected, actual = read_columns(10**6), read_columns(100)
    assert list(actual) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values)


@pytest.mark.parametrize(
    ("row", "message"), [("P9999,61,5,5,never,ill,1,2", "has 8 fields"), ("P9999,old,5,5,never,ill", "'old'")]
)
def test_error_in_late_chunk_reports_file_line(tmp_path, row, message):
    lines = generate_cohort_table(2_000).to_csv(index=False).splitlines()
    lines[1_699] = row
    chunks = read_chunks(write_table_file(tmp_path, "\n".join(lines).encode()), chunk_bytes=SMALL_CHUNK_BYTES)
    with pytest.raises(InputError, match=f"^Line 1700.*{message}"), open_information(chunks, PLAN, print):
        pass


def test_read_chunks_rejects_truncated_or_missing_file(tmp_path, table):
    for path in (write_table_file(tmp_path, FILE_ENCODERS["gzip"](table)[:-500]), tmp_path / "absent"):
        with pytest.raises(InputError, match="Cannot read"):
            list(read_chunks(path, chunk_bytes=SMALL_CHUNK_BYTES))


def test_factors_command_prints_scores_in_bits_and_excludes_identifiers(tmp_path):
    rng = np.random.default_rng(0)
    table = generate_cohort_table(400, known_count=300)[["patient_id", "smoking", "outcome"]]
    table["grade"] = np.where(rng.random(400) < 0.3, table["outcome"] == "ill", rng.choice([0, 1, 2, np.nan], 400))
    table["bed"] = [f"b{bed}" for bed in rng.integers(150, size=400)]
    table["reading"] = rng.random(400)
    command = [NEARKIN_EXECUTABLE, "factors", write_table_file(tmp_path, FILE_ENCODERS["plain"](table)), "--outcome"]

    process = subprocess.run([*command, "Outcome", "--criterion", "mim", "--top", "2"], capture_output=True, text=True)
    first, _ = json.loads(process.stdout)
    bits = mutual_info_score(table["grade"][:300].fillna(9), table["outcome"][:300]) / np.log(2)
    assert first == {"feature": "grade", "score": pytest.approx(bits, abs=1e-9)}
    assert "'patient_id' is not used" in process.stderr

    failed_process = subprocess.run([*command, "outcom"], capture_output=True, text=True)
    assert (failed_process.returncode, failed_process.stdout) == (2, "")
    assert "Did you mean 'outcome'" in failed_process.stderr
