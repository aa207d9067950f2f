"""Tests of the selection criteria against direct implementations of their formulas."""

import json
from collections import Counter
from math import log2
from typing import get_args

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from nearkin.core.errors import InputError, LimitError
from nearkin.factors.binning import discretize_numbers
from nearkin.factors.counting import Partition
from nearkin.factors.criteria import build_criterion
from nearkin.factors.criterion_names import CriterionName
from nearkin.factors.information import InformationEstimator
from nearkin.factors.selection import select_features
from tests.support import REAL_DATA_DIRECTORY

SELECTION_DIRECTORY = REAL_DATA_DIRECTORY / "selection"


def compute_entropy(*columns):
    rows = list(zip(*columns, strict=True))
    return -sum(count / len(rows) * log2(count / len(rows)) for count in Counter(rows).values())


def compute_mutual_information(x, y):
    size, xs, ys = len(x), Counter(x), Counter(y)
    joint = Counter(zip(x, y, strict=True))
    return sum(count / size * log2(count * size / (xs[a] * ys[b])) for (a, b), count in joint.items())


def compute_reference_score(name, x, selected_columns, y, beta):
    if not selected_columns or name == "mim":
        return compute_mutual_information(x, y)
    joint_relevances = [compute_mutual_information(list(zip(x, s, strict=True)), y) for s in selected_columns]
    redundancy = sum(compute_mutual_information(x, s) for s in selected_columns)
    return {
        "mifs": lambda: compute_mutual_information(x, y) - beta * redundancy,
        "mrmr": lambda: compute_mutual_information(x, y) - redundancy / len(selected_columns),
        "miq": lambda: compute_mutual_information(x, y) / (redundancy / len(selected_columns) + 0.0001),
        "jmi": lambda: sum(joint_relevances),
        "jmim": lambda: min(joint_relevances),
        "disr": lambda: sum(
            bits / (compute_entropy(x, s, y) or 1) for bits, s in zip(joint_relevances, selected_columns, strict=True)
        ),
        "cmim": lambda: min(
            compute_entropy(x, s) + compute_entropy(y, s) - compute_entropy(x, y, s) - compute_entropy(s)
            for s in selected_columns
        ),
    }[name]()


def generate_random_table(seed, patient_count, column_count, class_count):
    """Return codes with balanced, skewed, sparse and constant columns, and labels with some unknown."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(-1, class_count, patient_count)
    labels[0] = 0
    codes = rng.integers(rng.integers(1, 8, (column_count, 1)), size=(column_count, patient_count))
    codes = np.where(rng.random(codes.shape) < 0.3, labels + 1, codes)
    codes *= rng.random(codes.shape) < rng.choice([0, 0.001, 0.2, 1, 1], (column_count, 1))
    return codes.astype(np.uint8), labels


@pytest.mark.parametrize("name", get_args(CriterionName))
@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10**6),
    patient_count=st.sampled_from([1, 7, 64, 65, 300, 1500]),
    column_count=st.integers(1, 6),
    class_count=st.integers(1, 4),
    partition_count=st.integers(1, 4),
    beta=st.floats(0, 2),
)
def test_select_features_matches_reference_formula_for_any_partitioning(
    name, seed, patient_count, column_count, class_count, partition_count, beta
):
    codes, labels = generate_random_table(seed, patient_count, column_count, class_count)
    ranges = np.array_split(np.arange(patient_count), partition_count)
    partitions = [
        Partition.from_codes(codes[:, rows], labels[rows], class_count, int(codes.max()) + 1) for rows in ranges
    ]
    selection = select_features(InformationEstimator(partitions), build_criterion(name, beta), max_count=5)

    table, outcome = codes[:, labels >= 0].tolist(), labels[labels >= 0].tolist()
    assert len(set(selection.columns)) == min(5, column_count)
    for rank, (column, score) in enumerate(zip(selection.columns, selection.scores, strict=True)):
        earlier_indices = selection.columns[:rank]
        selected_columns = [table[index] for index in earlier_indices]
        scores = {
            i: compute_reference_score(name, table[i], selected_columns, outcome, beta)
            for i in range(column_count)
            if i not in earlier_indices
        }
        assert score == pytest.approx(scores[column], abs=1e-9, rel=1e-9)
        assert score == pytest.approx(max(scores.values()), abs=1e-9, rel=1e-9)


@pytest.mark.parametrize(("patient_count", "column_count"), [(150_000, 3), (2_000, 300), (255, 4_000), (256, 3)])
def test_joint_counts_are_exact_for_tall_wide_and_sparse_tables(patient_count, column_count, monkeypatch):
    monkeypatch.setattr("nearkin.factors.counting._GROUP_BATCH_BYTES", 1000)
    codes, labels = generate_random_table(1, patient_count, column_count, class_count=2)
    codes[0], codes[-1], labels[10:] = 1, 1, 1  # one large group, in which every row sets the same bit
    codes[1, [3, 20]] = 9
    level_count = int(codes.max()) + 1
    partition, labeled_mask = Partition.from_codes(codes, labels, 2), labels >= 0
    for anchor in (0, 1, 2):
        expected = np.zeros((2, level_count, level_count, column_count), dtype=int)
        np.add.at(
            expected,
            (
                labels[labeled_mask],
                codes[anchor, labeled_mask],
                codes[:, labeled_mask],
                np.arange(column_count)[:, None],
            ),
            1,
        )
        assert np.array_equal(partition.compute_joint_counts(anchor, level_count).swapaxes(0, 1), expected)


def test_sparse_partition_matches_dense_without_densifying():
    rng = np.random.default_rng(0)
    present, labels = rng.random((300, 4_000)) < 0.0002, rng.integers(-1, 3, 4_000)
    present[0] = rng.random(4_000) < 0.5 * (labels == 1)
    sparse_partition = Partition.from_sparse(sparse.csr_array(present), labels, 3)
    dense_partition = Partition.from_codes(present.astype(np.uint8), labels, 3)
    assert select_features(InformationEstimator([sparse_partition]), build_criterion("jmi"), 8) == select_features(
        InformationEstimator([dense_partition]), build_criterion("jmi"), 8
    )
    assert len(sparse_partition.bits) == 1
    assert len(dense_partition.bits) < 10


def test_jmi_selects_xor_partner_with_zero_relevance():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(10, 2_000), dtype=np.uint8)
    codes[7] = rng.random(2_000) < 0.3
    information = InformationEstimator([Partition.from_codes(codes, (codes[4] ^ codes[7]).astype(int), 2)])
    assert select_features(information, build_criterion("jmi"), 2).columns == [4, 7]
    assert information.relevance[7] < 0.003


def test_estimator_rejects_empty_and_oversized_tables():
    with pytest.raises(InputError, match="No column"):
        InformationEstimator([Partition.from_codes(np.zeros((0, 2), dtype=np.uint8), np.arange(2), 2)])
    with pytest.raises(InputError, match="known outcome"):
        InformationEstimator([Partition.from_codes(np.zeros((1, 2), dtype=np.uint8), np.full(2, -1), 2)])
    with pytest.raises(LimitError, match="Group the outcome's levels"):
        InformationEstimator([Partition.from_codes(np.full((600, 2), 30, dtype=np.uint8), np.arange(2), 100)])


@pytest.mark.skipif(not SELECTION_DIRECTORY.exists(), reason="the gene-expression sets are absent")
def test_select_features_reproduces_published_selections():
    def load_estimator(name):
        outcome, *columns = pl.read_csv(SELECTION_DIRECTORY / name).to_numpy().T
        levels, labels = np.unique(outcome, return_inverse=True)
        return InformationEstimator([Partition.from_codes(discretize_numbers(np.array(columns)), labels, len(levels))])

    expected = json.loads((SELECTION_DIRECTORY / "expected.json").read_text())
    for name, columns in expected["mrmr_mid_top10_sets"]["sets"].items():
        assert sorted(select_features(load_estimator(name), build_criterion("mrmr"), 10).columns) == columns
    for name, key in (("mim", "maxrel_top10"), ("miq", "miq_top10")):
        selection = select_features(load_estimator("test_colon_s3.csv"), build_criterion(name), 10)
        published = {entry["name"]: entry["score"] for entry in expected["peng_program_on_test_colon_s3"][key]}
        scores = [round(score, 3) for score in selection.scores]
        assert scores == list(published.values())
        assert {f"v{column + 1}": score for column, score in zip(selection.columns, scores, strict=True)} == published
