"""The keys and literal values of every model that is stored as JSON, pinned in stored_keys.json.

To rename a field, give it its old key as an alias. After adding one, run this file as a script to update the pins.
"""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from nearkin.concepts.results import RuleLearningResult
from nearkin.events.features.encoding import EventWindowSummary
from nearkin.factors.results import FactorRanking, RankingRequest
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.concepts.service import LearningRequest
from nearkin.services.events.uploads import UploadManifest
from nearkin.services.imaging.uploads import UploadReport
from nearkin.services.reporting.quality import QualityEstimate
from nearkin.services.state.entries import ConceptsPayload, EventOrigin
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema

PINS_PATH = Path(__file__).with_name("stored_keys.json")
STORED_MODELS = {
    "settings": CohortSettings,
    "schema": Schema,
    "plan": ImportPlan,
    "events entry": EventOrigin,
    "events result": EventWindowSummary,
    "events upload": UploadManifest,
    "concepts entry": ConceptsPayload,
    "concepts result": RuleLearningResult,
    "concepts request": LearningRequest,
    "factors result": FactorRanking,
    "factors request": RankingRequest,
    "quality result": QualityEstimate,
    "scans upload": UploadReport,
}


def list_stored_paths(model):
    """Return the path of each key and literal value that `model` reads, without any Python class name."""
    schema = TypeAdapter(model).json_schema()

    def iter_paths(node, path):
        if reference := node.get("$ref"):
            node = schema["$defs"][reference.rpartition("/")[2]]
        for value in node.get("enum", [node["const"]] if "const" in node else []):
            yield f"{path}={value}"
        for key, child in node.get("properties", {}).items():
            yield f"{path}/{key}"
            yield from iter_paths(child, f"{path}/{key}")
        children = [node.get("items"), node.get("additionalProperties"), node.get("propertyNames")]
        for child in children + [child for name in ("anyOf", "oneOf", "prefixItems") for child in node.get(name, [])]:
            if isinstance(child, dict):
                yield from iter_paths(child, path)

    return sorted(set(iter_paths(schema, "")))


@pytest.mark.parametrize("name", STORED_MODELS)
def test_stored_model_keeps_pinned_keys(name):
    assert list_stored_paths(STORED_MODELS[name]) == json.loads(PINS_PATH.read_text())[name]


if __name__ == "__main__":
    pins = {name: list_stored_paths(model) for name, model in STORED_MODELS.items()}
    PINS_PATH.write_text(json.dumps(pins, indent=1) + "\n")
