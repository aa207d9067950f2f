"""The registry of prediction methods."""

from nearkin.model.base.protocols import Capabilities, Method
from nearkin.model.base.targets import TrainingData
from nearkin.model.methods.base_rate import BaseRateMethod
from nearkin.model.methods.bayesian.method import BayesianMethod
from nearkin.model.methods.label_propagation import LabelPropagationMethod
from nearkin.model.options import ModelOptions

_METHOD_CLASSES: tuple[type[Method], ...] = (BayesianMethod, LabelPropagationMethod, BaseRateMethod)
METHODS = {method_class.name: method_class for method_class in _METHOD_CLASSES}


def get_method_class(data: TrainingData, options: ModelOptions) -> type[Method]:
    """Return the method that `options` selects, or the base rate method if `data` has no features."""
    return METHODS[options.method] if data.features.shape[1] else BaseRateMethod


def get_capabilities(method_name: str) -> Capabilities:
    """Return the capabilities of the method that a value of `ModelOptions.method` selects."""
    return METHODS[method_name].capabilities
