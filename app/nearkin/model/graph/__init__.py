"""The k-nearest-neighbor graph, its similarity matrix S, label propagation and set cover."""
