"""JSON Schemas of a case and a suite. The files under schemas/ are made of these."""

from typing import Any

from agent_evals.core.case import Case
from agent_evals.core.metric import Metric
from agent_evals.metrics.registry import known_metrics
from agent_evals.runner.suite import SuiteFile

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def case_schema() -> dict[str, Any]:
    return _DIALECT | Case.model_json_schema()


def suite_schema() -> dict[str, Any]:
    schema = SuiteFile.model_json_schema()
    parameters = {
        name: {
            "type": ["object", "null"],
            "propertyNames": {"enum": _parameters_of(cls)},
        }
        for name, cls in sorted(known_metrics().items())
    }
    name = {"anyOf": [{"enum": list(parameters)}, {"type": "string", "pattern": "[:.]"}]}
    with_parameters = {"type": "object", "propertyNames": name, "properties": parameters}
    schema["properties"]["metrics"] = {"type": "array", "items": {"anyOf": [name, with_parameters]}}
    return _DIALECT | schema


def _parameters_of(cls: type[Metric]) -> list[str]:
    names = [*cls.model_fields, *cls.synonyms]
    return [name for name in names if name != "target" or cls._takes_target()]
