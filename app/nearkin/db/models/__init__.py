"""SQLAlchemy models. Importing this package registers every table on `Base.metadata`."""

from nearkin.db.models import accounts, audit, base, cohorts, imaging, jobs, questions

__all__ = ["accounts", "audit", "base", "cohorts", "imaging", "jobs", "questions"]
