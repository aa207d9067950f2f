"""Rules and code groups learned from a cohort's events: the learning job, storage, decisions and features."""
