"""Cross-validated AUC-PR of rules, with and without groups, against logistic regression and gradient boosting.

python -m benchmarks.concepts --gibleed DIRECTORY --eicu DIRECTORY
"""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.harness.options import create_parser
from nearkin.concepts.arrays import Ints
from nearkin.concepts.discovery import discover_concepts
from nearkin.concepts.inputs import build_learner_records
from nearkin.concepts.records import EventArrays
from nearkin.concepts.report import build_concept_report
from nearkin.concepts.settings import ConceptSettings
from nearkin.core.types import UNKNOWN_LABEL, Floats, ignore_progress
from nearkin.events.design.cohort_builder import build_study_cohort, import_study_cohort
from nearkin.events.design.defaults import suggest_design
from nearkin.events.design.design import StudyDesign
from nearkin.events.readers.extraction import extract_uploads
from nearkin.events.readers.files import read_head
from nearkin.events.readers.layout_detection import detect_layout
from nearkin.events.readers.records import read_records
from nearkin.events.timelines import Timelines
from nearkin.tables.parsing.dataset import Dataset

FOLD_COUNT, PERMUTATION_COUNT = 5, 20
CELECOXIB, DICLOFENAC, BLEED = "1118084", "1124300", "192671"
BLEED_DESIGN = StudyDesign(kind="exposure", exposure=[CELECOXIB, DICLOFENAC], outcome=[BLEED], follow_up="all records")


def read_directory(directory: Path, design: StudyDesign | None) -> tuple[Dataset, Timelines]:
    """Return the dataset and timelines that uploading `directory` gives. Without `design`, use the suggested one."""
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as files:
        sources = extract_uploads(
            ((path.name, files.enter_context(path.open("rb"))) for path in directory.iterdir()),
            Path(temporary_directory),
        )
        records = read_records(sources, detect_layout(sources, {source.name: read_head(source) for source in sources}))
    suggested_design, window = suggest_design(records)
    study = build_study_cohort(records, design or suggested_design, window)
    return import_study_cohort(records, design or suggested_design, study).dataset, study.timelines


def flatten_records(records: EventArrays) -> tuple[Floats, Floats]:
    """Return the peers' features: an indicator for each code of at least three patients, and each measurement's minimum
    and maximum.
    """
    indicators = np.zeros((records.patient_count, len(records.codes)))
    indicators[records.patient, records.code] = 1
    extremes = [np.full_like(indicators, np.nan) for _ in range(2)]
    for extreme, function in zip(extremes, (np.fmin, np.fmax), strict=True):
        function.at(extreme, (records.patient, records.code), records.value)
    numbers = np.hstack(extremes)
    numbers = numbers[:, (~np.isnan(numbers)).sum(axis=0) >= 20]
    return indicators[:, indicators.sum(axis=0) >= 3], (numbers - np.nanmean(numbers, axis=0)) / (
        np.nanstd(numbers, axis=0) + 1e-9
    )


def compare_methods(name: str, dataset: Dataset, timelines: Timelines, settings: ConceptSettings) -> None:
    """Print each method's mean AUC-PR and CPU time, and the rules found when outcomes are permuted."""
    result = discover_concepts(dataset, timelines, settings, 0, ignore_progress).result
    print(f"\n{name}: {result.sizes.patients:,} patients, {result.sizes.cases} cases")
    report = build_concept_report(result, {})
    for rule in report.rules:
        interval = np.round(rule.interval or [], 2)
        print(f"  {rule.label}: held-out risk ratio {rule.risk_ratio:.2f} {interval}, supported: {rule.supported}")
    for group in report.groups:
        print(f"  {group.name}: {'; '.join(member.name for member in group.members)}")

    level, labels = result.levels.index(result.level), dataset.labels[:, 0]
    is_case, labeled_rows = labels == level, np.flatnonzero(labels != UNKNOWN_LABEL)
    codes, numbers = flatten_records(
        build_learner_records(timelines, settings.gap_days, dataset.schema.columns, dataset.values)
    )

    def predict_with_rules(groups: bool, train: Ints, test: Ints) -> Floats:
        masked_labels = np.full_like(dataset.labels, UNKNOWN_LABEL)
        masked_labels[train] = dataset.labels[train]
        fold_settings = settings.model_copy(update={"groups": groups, "level": result.level})
        return discover_concepts(
            replace(dataset, labels=masked_labels), timelines, fold_settings, 0, ignore_progress
        ).predict_probabilities()[test, level]

    def predict_with_logistic(train: Ints, test: Ints) -> Floats:
        features = np.hstack([codes, SimpleImputer().fit(numbers[train]).transform(numbers)])
        model = LogisticRegressionCV(
            Cs=np.logspace(-3, 0, 4),
            l1_ratios=(0,),
            cv=3,
            scoring="average_precision",
            max_iter=300,
            use_legacy_attributes=False,
        )
        return model.fit(features[train], is_case[train]).predict_proba(features[test])[:, 1]

    def predict_with_boosting(train: Ints, test: Ints) -> Floats:
        features = np.hstack(
            [codes[:, codes.sum(axis=0) >= 20], numbers]
        )  # a leaf needs 20, so rarer codes cannot split
        model = HistGradientBoostingClassifier(learning_rate=0.05, max_leaf_nodes=8, random_state=0)
        return model.fit(features[train], is_case[train]).predict_proba(features[test])[:, 1]

    methods: dict[str, Callable[[Ints, Ints], Floats]] = {
        "rules with groups": partial(predict_with_rules, True),
        "rules without groups": partial(predict_with_rules, False),
        "logistic regression": predict_with_logistic,
        "boosting": predict_with_boosting,
        "guessing": lambda train, test: np.zeros(len(test)),
    }
    person_ids = labeled_rows if dataset.groups is None else dataset.groups[labeled_rows]
    folds = list(
        StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0).split(
            labeled_rows, is_case[labeled_rows], person_ids
        )
    )
    for method, predict in methods.items():
        start = time.process_time()
        auc_prs = [
            average_precision_score(is_case[labeled_rows[test]], predict(labeled_rows[train], labeled_rows[test]))
            for train, test in folds
        ]
        seconds = (time.process_time() - start) / FOLD_COUNT
        print(
            f"  {method:22} AUC-PR {np.mean(auc_prs):.3f} ± {np.std(auc_prs, ddof=1):.3f}, {seconds:.1f} "
            f"s of CPU a fold"
        )

    rng, found_count, supported_count = np.random.default_rng(0), 0, 0
    for _ in range(PERMUTATION_COUNT):
        permuted_dataset = replace(dataset, labels=rng.permutation(dataset.labels))
        spurious_rules = build_concept_report(
            discover_concepts(permuted_dataset, timelines, settings, 0, ignore_progress).result, {}
        ).rules
        found_count, supported_count = (
            found_count + bool(spurious_rules),
            supported_count + any(rule.supported for rule in spurious_rules),
        )
    print(
        f"  Of {PERMUTATION_COUNT} runs with shuffled outcomes, {found_count} found a rule and "
        f"{supported_count} a supported one"
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--gibleed", type=Path, help="OHDSI Eunomia's GiBleed tables")
    parser.add_argument("--eicu", type=Path, help="the eICU demo's tables")
    options = parser.parse_args()
    if options.gibleed:
        compare_methods("GiBleed", *read_directory(options.gibleed, BLEED_DESIGN), ConceptSettings())
    if options.eicu:  # the index is the end of the first day, so there is no week to leave out
        compare_methods("eICU", *read_directory(options.eicu, None), ConceptSettings(gap_days=0))


if __name__ == "__main__":
    main()
