"""Factor selection: ranking columns by their information about an outcome, and building on a subset."""
