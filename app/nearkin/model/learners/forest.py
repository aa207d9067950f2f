"""A cross-validated random forest, stored as plain arrays. It captures thresholds that smooth basis terms miss."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor

from nearkin.core.types import Floats, Ints
from nearkin.model.base.labeled_set import FOLD_COUNT, LabeledSet
from nearkin.model.graph.propagation import encode_one_hot
from nearkin.model.serialization import StorageKey

MIN_TREES, MAX_TREES = 10, 64  # for each fold
SAMPLE_FRACTION = 0.6  # of a fold's training rows, drawn without replacement for each tree
MAX_SAMPLE_SIZE = 2500  # rows for one tree, which bounds training time
MAX_DEPTH = 12  # bounds the steps of a traversal
_TRAVERSAL_BATCH_SIZE = 50_000  # samples × trees in one batch, which fits in the CPU cache


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one table. A leaf is its own child, so every traversal takes `depth` steps."""

    roots: Annotated[Ints, StorageKey("roots")]  # (folds, trees); a fold's trees are trained on the other folds
    split_features: Annotated[Ints, StorageKey("splits")]  # (nodes,): feature indices
    thresholds: Annotated[Floats, StorageKey("thresholds")]  # (nodes,)
    children: Annotated[Ints, StorageKey("children")]  # (nodes, 2)
    level_fractions: Annotated[Floats, StorageKey("shares")]  # (nodes, levels)
    depth: Annotated[float, StorageKey("depth")]
    # (levels,): added to the mean probabilities, so that a unanimous forest has finite logits
    smoothing: Annotated[Floats, StorageKey("smoothing")]

    def predict_logits(self, features: Floats, fold: int | None = None) -> Floats:
        """Return the log of the trees' mean probabilities, shape (sample_count, levels).

        With `fold`, only that fold's trees are used.
        """
        roots = self.roots.ravel() if fold is None else self.roots[fold]
        votes = np.empty((len(features), self.level_fractions.shape[1]))
        children = self.children.ravel()
        batch_size = max(1, _TRAVERSAL_BATCH_SIZE // len(roots))
        for start in range(0, len(features), batch_size):
            batch = _convert_to_float32(features[start : start + batch_size])
            rows = np.arange(len(batch)) * batch.shape[1]
            nodes = np.repeat(roots[:, None], len(batch), axis=1)
            for _ in range(int(self.depth)):
                above_mask = batch.take(rows + self.split_features.take(nodes)) > self.thresholds.take(nodes)
                nodes = children.take(2 * nodes + above_mask)
            votes[start : start + batch_size] = self.level_fractions.take(nodes, axis=0).mean(axis=0)
        return np.log(votes + self.smoothing)


@dataclass(frozen=True)
class TreeSamples:
    """All random draws of a forest, made in advance so that training in another thread stays deterministic."""

    seed: int
    samples: list[tuple[Ints, Ints]]  # each tree's indices into the labeled set and its feature indices, by fold


def draw_tree_samples(
    patient_count: int, labeled_set: LabeledSet, relevance: Floats, rng: np.random.Generator
) -> TreeSamples:
    """Draw each tree's rows, and its features with probabilities proportional to `relevance`, shape (folds, d).

    Larger cohorts get fewer trees, to bound the time.
    """
    tree_count = int(np.clip(min(20_000 / len(labeled_set.patients), 400_000 / patient_count), MIN_TREES, MAX_TREES))
    seed, samples = int(rng.integers(2**31)), []
    for fold in np.repeat(np.arange(FOLD_COUNT), tree_count):
        training_rows = np.flatnonzero((labeled_set.folds != fold) | (labeled_set.folds == fold).all())
        rows = rng.permutation(training_rows)[
            : min(int(np.ceil(SAMPLE_FRACTION * len(training_rows))), MAX_SAMPLE_SIZE)
        ]
        samples.append(
            (rows, np.flatnonzero(rng.random(relevance.shape[1]) <= relevance[fold] / relevance[fold].max()))
        )
    return TreeSamples(seed, samples)


def fit_forest(features: Floats, labeled_set: LabeledSet, tree_samples: TreeSamples) -> Forest:
    """Return a forest with one CART tree for each element of `tree_samples.samples`."""
    values = _convert_to_float32(features[labeled_set.patients])
    one_hot_labels = encode_one_hot(labeled_set.labels, len(labeled_set.rates))
    splitter_rng = np.random.RandomState(tree_samples.seed)
    roots, split_features, thresholds, children, level_fractions = [], [], [], [], []
    node_count = depth = 0
    for rows, columns in tree_samples.samples:
        # Squared error on one-hot labels equals the Gini criterion, and keeps a column for a level that the sample
        # lacks.
        regressor = DecisionTreeRegressor(
            max_features="sqrt",
            min_samples_leaf=max(2, len(rows) // 500),
            max_depth=MAX_DEPTH,
            random_state=splitter_rng,
        )
        with config_context(skip_parameter_validation=True):
            tree = regressor.fit(values[np.ix_(rows, columns)], one_hot_labels[rows], check_input=False).tree_
        child_pairs = np.column_stack([tree.children_left, tree.children_right])
        roots.append(node_count)
        split_features.append(columns[np.maximum(tree.feature, 0)])
        thresholds.append(tree.threshold)
        children.append(node_count + np.where(child_pairs < 0, np.arange(len(child_pairs))[:, None], child_pairs))
        level_fractions.append(tree.value[:, :, 0])
        node_count, depth = node_count + len(child_pairs), max(depth, tree.max_depth)
    return Forest(
        np.reshape(roots, (FOLD_COUNT, -1)),
        np.concatenate(split_features),
        np.concatenate(thresholds),
        np.concatenate(children),
        np.concatenate(level_fractions),
        depth,
        np.minimum(0.02, labeled_set.rates / 4),
    )


def _convert_to_float32(features: Floats) -> np.typing.NDArray[np.float32]:
    return np.ascontiguousarray(features.clip(-1e30, 1e30), dtype=np.float32)
