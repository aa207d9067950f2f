"""The risk model: arrays and annotations in, predictions out. docs/method.md describes the statistics.

Array shapes use these symbols: n patients in the cohort, m of them labeled, d features, k neighbors for each patient, q
answers, and the counts of an outcome's `levels`, of basis `terms`, of `folds` and of posterior `draws`. S is the
row-stochastic similarity matrix, held as (n, k) weights. B and R are the initial and the propagated label scores, and λ
is the propagation factor.
"""
