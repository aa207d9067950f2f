"""The one path from a dataset and its settings to a model, for the command line, the server and the estimator."""

from nearkin.core.types import ProgressCallback, ignore_progress
from nearkin.model.active_model import ActiveModel
from nearkin.pipeline.prediction import build_training_data
from nearkin.pipeline.settings import CohortSettings
from nearkin.tables.parsing.dataset import Dataset


def build_model(
    dataset: Dataset, settings: CohortSettings, on_progress: ProgressCallback = ignore_progress
) -> ActiveModel:
    """Return the model of `dataset` before any answer. `settings` must have passed `validate_settings`."""
    return ActiveModel.build(build_training_data(dataset, settings), settings, on_progress)
