"""The JSON Schema of a config, gathered from the registries."""

from typing import Any

from pydantic.json_schema import models_json_schema

from nnctl.config.experiment import Experiment
from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.layers import LAYERS
from nnctl.nn.losses import LOSSES
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.nn.schedules import SCHEDULES
from nnctl.settings import Registry, Settings

REGISTRIES: tuple[Registry[Any], ...] = (LAYERS, ACTIVATIONS, LOSSES, OPTIMIZERS, SCHEDULES)


def _linked(schema: Any) -> Any:
    """A registry's field refers to a definition that pydantic does not know of."""
    if isinstance(schema, list):
        return [_linked(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    linked = {key: _linked(value) for key, value in schema.items() if key != "registry"}
    return linked | ({"$ref": f"#/$defs/{schema['registry']}"} if "registry" in schema else {})


def config_schema() -> dict[str, Any]:
    models: list[type[Settings]] = [
        Experiment,
        *(part for registry in REGISTRIES for part in registry.components.values()),
    ]
    definitions = _linked(models_json_schema([(model, "validation") for model in models])[1]["$defs"])
    for registry in REGISTRIES:
        forms: list[dict[str, Any]] = []
        for name, part in registry.components.items():
            required = definitions[part.__name__].setdefault("required", [])
            if not required:  # its name alone will do
                forms.append({"const": name})
            forms.append({"$ref": f"#/$defs/{part.__name__}"})
            if name != registry.default:
                required.append("type")
        definitions[registry.kind] = {"anyOf": forms}
    root = definitions.pop(Experiment.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
