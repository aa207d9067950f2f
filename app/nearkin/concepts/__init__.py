"""Relational rule learning over events, with invented code groups and a tree-augmented naive Bayes classifier."""
