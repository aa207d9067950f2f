"""Reading, scoring, listing and comparing risks."""
