"""From a dataset and its settings to risks and explanations, without a database or a server."""
