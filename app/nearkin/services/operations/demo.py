"""The example cohorts of `nearkin demo`."""

import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer

from nearkin.db.models.accounts import Account, Role
from nearkin.imaging.settings import InitialScanView, ScanSettings
from nearkin.imaging.synthetic import generate_synthetic_patients
from nearkin.pipeline.settings import CohortSettings, OutcomeSettings
from nearkin.services.accounts import accounts
from nearkin.services.cohorts import cohorts
from nearkin.services.context import AppContext
from nearkin.services.imaging import uploads
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.io.reader import read_table
from nearkin.tables.parsing.dataset import prepare_dataset

ADMIN_NAME = "demo"
BREAST_CANCER_COHORT_NAME = "Wisconsin breast cancer"
BRAIN_SCAN_COHORT_NAME = "Synthetic brain scans"


def create_demo_cohorts(context: AppContext) -> tuple[Account, str]:
    """Create the demo's admin and cohorts unless they exist, and return the admin and the first cohort's id."""
    admin = accounts.find_account(context, ADMIN_NAME) or accounts.create_account(context, ADMIN_NAME, Role.admin)
    cohort_id_by_name = {cohort.name: cohort.id for cohort in cohorts.list_accessible_cohorts(context, admin)}
    first_cohort_id = cohort_id_by_name.get(BREAST_CANCER_COHORT_NAME) or _create_breast_cancer_cohort(context, admin)
    if BRAIN_SCAN_COHORT_NAME not in cohort_id_by_name:
        _create_brain_scan_cohort(context, admin)
    return admin, first_cohort_id


def build_breast_cancer_csv() -> bytes:
    """Return the real cohort of Wolberg, Street and Mangasarian (CC BY 4.0) as CSV, with 75% of outcomes masked."""
    source = load_breast_cancer()
    patient_count = len(source.target)
    known_mask = np.random.default_rng(0).permutation(patient_count) < patient_count // 4
    diagnoses = [
        str(name) if is_known else None
        for name, is_known in zip(source.target_names[source.target], known_mask, strict=True)
    ]
    features = {
        str(name).capitalize(): values for name, values in zip(source.feature_names, source.data.T, strict=True)
    }
    ids = [f"P{number:03}" for number in range(1, patient_count + 1)]
    return pl.DataFrame({"patient_id": ids, **features, "diagnosis": diagnoses}).write_csv().encode()


def _create_breast_cancer_cohort(context: AppContext, admin: Account) -> str:
    settings = CohortSettings(
        source="Wisconsin Diagnostic Breast Cancer, by Wolberg, Street and Mangasarian (CC BY 4.0), as scikit-learn "
        "ships it. Three diagnoses in four are hidden.",
        outcomes={"diagnosis": OutcomeSettings(adverse="malignant")},
        instructions="Each card describes the cell nuclei in a fine-needle aspirate of a breast mass. "
        "Put first the masses that you would expect to have the same diagnosis as this patient's.",
    )
    patients = CohortPatients.from_dataset(
        prepare_dataset(read_table(build_breast_cancer_csv()), "patient_id", ["diagnosis"])
    )
    return cohorts.create_cohort(context, admin, BREAST_CANCER_COHORT_NAME, patients, settings).id


def _create_brain_scan_cohort(context: AppContext, admin: Account) -> None:
    """Create the cohort's table, and enqueue the job that generates its scans after the first cohort is built."""
    settings = CohortSettings(
        outcomes={"outcome": OutcomeSettings(adverse="dementia")},
        instructions="These patients and scans are synthetic: the MNI template with simulated atrophy and lesions. "
        "Put first the brains most like this one in the width of the ventricles and sulci, and in lesion load.",
        scans=ScanSettings(features=["FLAIR"], view=InitialScanView(position=0.575, modality="FLAIR")),
    )
    rows = [patient.row for patient in generate_synthetic_patients()]
    table = pl.DataFrame(rows).with_columns(pl.when(pl.row_index() < len(rows) // 3).then("outcome"))
    patients = CohortPatients.from_dataset(
        prepare_dataset(read_table(table.write_csv().encode()), "patient_id", ["outcome"])
    )
    cohorts.create_cohort(
        context, admin, BRAIN_SCAN_COHORT_NAME, patients, settings, before_commit=uploads.enqueue_synthetic_upload
    )
