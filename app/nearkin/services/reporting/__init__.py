"""Annotator activity, model quality, exports and audit log queries."""
