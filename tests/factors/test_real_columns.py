"""Tests of binning, level pooling and the column order on patient cards."""

import numpy as np
import pandas as pd
import pytest

from nearkin.factors.binning import compute_bin_count, discretize_numbers, merge_rare_levels
from nearkin.factors.display_order import rank_card_columns
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset


def discretize_column(values):
    return discretize_numbers(np.array([values]))[0]


def count_bin_sizes(codes):
    return np.unique(codes, return_counts=True)[1].tolist()


def rank_column_names(table, outcomes=("outcome",)):
    dataset = prepare_dataset(read_table(pd.DataFrame(table).to_csv(index=False).encode()), None, outcomes)
    order = rank_card_columns(dataset)
    assert sorted(order) == list(range(len(dataset.schema.columns)))
    return [dataset.schema.columns[index].name for index in order]


def test_bin_count_grows_with_fourth_root_of_patient_count():
    assert [compute_bin_count(patient_count) for patient_count in (10, 72, 500, 9_000, 100_000, 10**7)] == [
        2,
        3,
        4,
        6,
        10,
        10,
    ]


def test_discretize_numbers_uses_quantiles_and_ignores_scale():
    values = np.random.default_rng(0).normal(size=1_000)
    assert np.array_equal(discretize_column(values), pd.qcut(values, 4, labels=False))
    assert np.array_equal(discretize_column(np.exp(9 * values)), discretize_column(values))


@pytest.mark.parametrize("distinct_values", [[0, 1], [-2, 0, 2], [250, 251, 258], range(-3, 9), [0.1, 0.25, 1e9]])
def test_discretize_numbers_keeps_few_distinct_values(distinct_values):
    values = np.random.default_rng(0).choice(distinct_values, 400)
    for typed_values in (values, values.astype(float)):
        assert np.array_equal(discretize_column(typed_values), np.unique(values, return_inverse=True)[1])


def test_missing_values_get_separate_level():
    assert count_bin_sizes(discretize_column(np.r_[np.arange(400.0), np.full(30, np.nan)])) == [100, 100, 100, 100, 30]
    assert count_bin_sizes(discretize_column([1, 1, np.nan])) == [2, 1]
    assert count_bin_sizes(discretize_column([np.nan, np.nan])) == [2]
    assert count_bin_sizes(merge_rare_levels(np.r_[np.zeros(300, int), np.arange(1, 99), -1, -1])) == [300, 98, 2]


@pytest.mark.parametrize("sign", [1, -1])
def test_discretize_numbers_isolates_dominant_value(sign):
    assert sorted(count_bin_sizes(discretize_column(sign * np.r_[np.zeros(950), np.arange(1, 51)]))) == [50, 950]


def test_nearly_unique_column_gets_few_levels():
    assert count_bin_sizes(merge_rare_levels(np.arange(1_000) // 2)) == [1_000]
    assert len(count_bin_sizes(discretize_column(np.arange(12)))) == 2
    assert count_bin_sizes(merge_rare_levels(np.r_[np.zeros(990, int), np.arange(1, 11)])) == [990, *[1] * 10]


def test_card_order_ranks_relevant_columns_first_and_demotes_duplicates():
    rng = np.random.default_rng(0)
    strong, weak, other, *noise = rng.normal(size=(23, 1_500))
    table = {f"noise {index}": column for index, column in enumerate(noise)}
    table |= {"ward": [f"w{ward}" for ward in rng.integers(300, size=1_500)], "other": other}
    table |= {"weak": weak, "strong": strong, "copy": 18 * strong + 2}
    table |= {"outcome": 2 * strong + weak + rng.normal(size=1_500) > 0}
    order = rank_column_names(table)
    assert order[:2] == ["strong", "weak"]
    assert "copy" not in order[:12]
    second = other + rng.normal(size=1_500) > 0
    assert set(rank_column_names(table | {"second": second}, ["outcome", "second"])[:3]) == {"strong", "weak", "other"}


def test_card_order_demotes_duplicates_with_two_labels():
    first, second = np.random.default_rng(0).normal(size=(2, 200))
    table = {"first": first, "copy": first * 3, "second": second, "outcome": ["a", "b"] + [None] * 198}
    assert rank_column_names(table)[-1] == "copy"
