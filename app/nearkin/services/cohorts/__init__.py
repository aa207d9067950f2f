"""Creating, configuring, editing, refitting and publishing cohorts."""
