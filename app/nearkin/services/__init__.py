"""Use cases that read and write accounts, cohorts and answers in the database, called by `web` and `cli`."""
