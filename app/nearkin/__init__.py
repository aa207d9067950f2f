"""Nearkin: patient risk prediction from doctors' orderings of similar patients.

Each public name is imported on first use, so `import nearkin` loads no other package and has no side effect.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nearkin.client import Client
    from nearkin.pipeline.estimator import Question, RiskEstimator
    from nearkin.pipeline.estimator_explanation import RiskExplanation
    from nearkin.pipeline.frames import DataQualityWarning
    from nearkin.pipeline.selector import FactorSelector

__all__ = ["Client", "DataQualityWarning", "FactorSelector", "Question", "RiskEstimator", "RiskExplanation"]

_MODULE_BY_NAME = {
    "Client": "nearkin.client",
    "DataQualityWarning": "nearkin.pipeline.frames",
    "FactorSelector": "nearkin.pipeline.selector",
    "Question": "nearkin.pipeline.estimator",
    "RiskEstimator": "nearkin.pipeline.estimator",
    "RiskExplanation": "nearkin.pipeline.estimator_explanation",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
