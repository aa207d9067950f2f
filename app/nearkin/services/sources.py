"""The ordered registry of feature sources, which the build, scoring, erasure and the worker iterate over."""

from nearkin.services.concepts.source import ConceptSource
from nearkin.services.events.source import EventSource
from nearkin.services.factors.source import FactorSource
from nearkin.services.feature_source import FeatureSource
from nearkin.services.imaging.source import ImagingSource

# These add columns, and are the inputs of a factor ranking. A source follows those whose data it reads.
COLUMN_SOURCES: tuple[FeatureSource, ...] = (EventSource(), ImagingSource(), ConceptSource())
FEATURE_SOURCES: tuple[FeatureSource, ...] = (*COLUMN_SOURCES, FactorSource(COLUMN_SOURCES))
