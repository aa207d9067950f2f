"""Data for the dashboard's charts: risk histograms and a 2D embedding of the similarity graph."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from nearkin.core.types import Floats
from nearkin.pipeline.prediction import RiskPredictor
from nearkin.pipeline.risk_table import BASES, RiskBasis, format_risk_description
from nearkin.tables.parsing.outcomes import get_level_of_interest

HISTOGRAM_BIN_COUNT = 20
MAX_EMBEDDED_PATIENTS = 700  # a larger cohort is sampled at random
EDGES_PER_PATIENT = 2  # edges are drawn to this many of the highest-weight neighbors, if they are in the sample


@dataclass(frozen=True)
class RiskHistogram:
    """The distribution of one outcome level's predicted risks."""

    description: str
    bin_centers: list[float]
    counts: list[int]


@dataclass(frozen=True)
class EmbeddedPatient:
    """One patient's coordinates and risk in a `GraphEmbedding`."""

    patient_id: str
    x: float
    y: float
    risk: float
    is_known: bool


@dataclass(frozen=True)
class GraphEmbedding:
    """A 2D layout of a sample of the similarity graph."""

    level: str  # the level of the first outcome that `risk` refers to
    other_levels: list[str]
    points: list[EmbeddedPatient]
    edges: Floats  # shape (edge_count, 2 endpoints, 2 coordinates)


def compute_risk_histograms(predictor: RiskPredictor) -> list[RiskHistogram]:
    """Return a histogram of each outcome's level of interest, excluding patients whose outcome is known."""
    histograms = []
    for risks, labels in zip(predictor.cohort_risks.outcomes, predictor.dataset.labels.T, strict=True):
        level = get_level_of_interest(risks.outcome, labels)
        predicted_risks = risks.risks[risks.bases != BASES.index(RiskBasis.known), level]
        # On a fixed range of 0 to 1, all risks of a rare outcome would fall in one bin.
        upper_limit = min(1, np.ceil(10 * predicted_risks.max(initial=0.01)) / 10)
        counts, edges = np.histogram(predicted_risks, HISTOGRAM_BIN_COUNT, (0, upper_limit))
        description = format_risk_description(risks.outcome, risks.outcome.levels[level])
        histograms.append(RiskHistogram(description, ((edges[1:] + edges[:-1]) / 2).tolist(), counts.tolist()))
    return histograms


def compute_graph_embedding(predictor: RiskPredictor) -> GraphEmbedding | None:
    """Return a 2D layout of a sample of patients, or None if the graph has no edges.

    Each point is the mean of the patient's first two principal components (PCA by randomized SVD) and the S-weighted
    average of their neighbors' components.
    """
    model, ids = predictor.model, predictor.dataset.ids
    if not model.graph.neighbors.shape[1]:
        return None
    sampled_rows = np.sort(np.random.default_rng(0).permutation(len(ids))[:MAX_EMBEDDED_PATIENTS])
    sample = model.embed_patients(sampled_rows)
    components = randomized_svd(sample - sample.mean(axis=0), 2, random_state=0)[2]
    components = np.pad(components, ((0, 2 - len(components)), (0, 0)))

    neighbors, weights = model.graph.neighbors[sampled_rows], predictor.weights[sampled_rows]
    neighbor_points = (model.embed_patients(neighbors.ravel()) @ components.T).reshape(*neighbors.shape, 2)
    points = (sample @ components.T + np.einsum("pk,pkd->pd", weights, neighbor_points)) / 2
    top_neighbors = np.take_along_axis(neighbors, np.argsort(-weights)[:, :EDGES_PER_PATIENT], axis=1)
    edge_rows, edge_columns = np.nonzero(np.isin(top_neighbors, sampled_rows))
    edges = np.stack(
        [points[edge_rows], points[np.searchsorted(sampled_rows, top_neighbors[edge_rows, edge_columns])]], axis=1
    )

    risks = predictor.cohort_risks.outcomes[0]
    level = get_level_of_interest(risks.outcome, predictor.dataset.labels[:, 0])
    embedded_patients = [
        EmbeddedPatient(
            ids[patient], x, y, float(risks.risks[patient, level]), BASES[risks.bases[patient]] is RiskBasis.known
        )
        for patient, (x, y) in zip(sampled_rows.tolist(), points.tolist(), strict=True)
    ]
    levels = risks.outcome.levels
    return GraphEmbedding(levels[level], levels[:level] + levels[level + 1 :], embedded_patients, edges)
