"""One module for each feature, whose `measure_feature(fixture)` yields the measurements of the report."""

# In execution order. Features that modify the shared cohort come after those that only read it.
FEATURE_NAMES = (
    "startup",
    "predict",
    "build",
    "answers",
    "risk",
    "explanation",
    "listing",
    "scoring",
    "fhir",
    "dashboard",
    "factors",
    "load",
    "backup",
    "editing",
    "study",
    "scans",
    "viewer",
    "events",
    "concepts",
    "warehouse",
)
