"""Tests that stability and cross-validated AUC are not optimistically biased."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from nearkin.core.types import ignore_progress
from nearkin.factors.analysis import rank_factors
from nearkin.factors.resampling import LabeledSample
from nearkin.factors.results import RankingRequest
from nearkin.factors.validation import compute_mean_auc
from nearkin.services.factors.features import get_selection_mask
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset


def build_patients(columns, outcome, **extra_columns):
    table = pd.DataFrame(
        {f"x{index}": column for index, column in enumerate(columns)} | extra_columns | {"outcome": outcome}
    )
    return CohortPatients.from_dataset(
        prepare_dataset(read_table(table.to_csv(index=False).encode()), None, ["outcome"])
    )


def compute_ranking(patients, **request):
    return rank_factors(
        patients.dataset,
        RankingRequest(**{"top": 6} | request),
        0,
        ignore_progress,
        is_eligible=get_selection_mask(patients, "two thirds" if request.get("set_aside") else "all"),
        used_for_selection=patients.used_for_selection,
        enrolled_count=len(patients.keys),
    )


def test_mean_auc_matches_scikit_learn_with_ties_and_three_levels():
    rng = np.random.default_rng(0)
    one_hot_labels, scores = rng.integers(3, size=(90, 1)) == np.arange(3), rng.integers(5, size=(90, 3)).astype(float)
    assert compute_mean_auc(scores, one_hot_labels) == pytest.approx(roc_auc_score(one_hot_labels, scores))


def test_true_factors_are_stable_and_sufficient():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(30, 600))
    ranking = compute_ranking(build_patients(columns, columns[3] + columns[8] + rng.normal(0, 0.7, 600) > 0))
    assert {factor.feature for factor in ranking.factors[:2]} == {"x3", "x8"}
    assert [factor.beyond_chance for factor in ranking.factors] == [True] * 2 + [False] * 4
    assert [factor.stability[1] for factor in ranking.factors] == [1, 1, 0, 0, 0, 0]
    assert ranking.quality.enough == 2
    assert ranking.quality.curves["jmi"].auc[1] == pytest.approx(0.92, abs=0.03)


def test_cross_validated_auc_is_near_chance_for_noise():
    rng = np.random.default_rng(0)
    ranking = compute_ranking(build_patients(rng.integers(3, size=(600, 100)), rng.integers(2, size=100)))
    assert max(ranking.quality.curves["mim"].auc) < 0.62  # selection outside the folds would give 0.8
    assert not any(factor.beyond_chance for factor in ranking.factors)


def test_cross_validation_groups_rows_by_person():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(80), 4)
    patients = build_patients(rng.normal(size=(100, 80))[:, person], (np.arange(80) % 2)[person], patient_nbr=person)
    assert compute_ranking(patients).quality.all_columns < 0.65
    ungrouped_patients = replace(patients, dataset=replace(patients.dataset, groups=None))
    assert compute_ranking(ungrouped_patients).quality.all_columns > 0.95

    selection_mask = get_selection_mask(patients, "two thirds").reshape(80, 4)
    assert (selection_mask == selection_mask[:, :1]).all()
    assert 0.6 < selection_mask.mean() < 0.73


def test_assign_folds_stratifies_rare_outcome():
    labels = (np.arange(200) < 10).astype(int)
    folds = LabeledSample(np.zeros((1, 200), dtype=np.uint8), labels, 2, np.arange(200)).assign_folds(
        5, np.random.default_rng(0)
    )
    assert np.bincount(folds[labels == 1]).tolist() == [2] * 5


def test_ranking_ignores_held_out_outcomes():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(8, 150))
    patients = build_patients(columns, columns[0] + rng.normal(size=150) > 0)
    before = compute_ranking(patients, set_aside=True)
    patients.dataset.labels[~get_selection_mask(patients, "two thirds")] ^= 1
    after = compute_ranking(patients, set_aside=True)
    assert (after.factors, after.quality) == (before.factors, before.quality)


def test_cross_validation_excludes_outcomes_used_for_selection():
    rng = np.random.default_rng(0)
    outcome, used_for_selection = rng.integers(2, size=600), np.arange(600) < 400
    overfitted = np.where(used_for_selection, outcome, rng.integers(2, size=600))
    ranking = compute_ranking(
        replace(build_patients([overfitted, rng.normal(size=600)], outcome), used_for_selection=used_for_selection)
    )
    assert ranking.quality.all_columns < 0.62


def test_ranking_omits_quality_and_stability_with_few_labels():
    ranking = compute_ranking(
        build_patients(np.random.default_rng(0).normal(size=(3, 40)), ["a", "b"] * 4 + [None] * 32)
    )
    assert (ranking.patients, len(ranking.factors)) == (8, 3)
    assert ranking.quality is None
    assert ranking.factors[0].stability is None
