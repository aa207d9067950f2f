"""The `full` method: a Bayesian model of outcomes, orderings and annotator reliability."""
