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


def config_schema(*, with_plugins: bool = False) -> dict[str, Any]:
    components = {each: each.with_plugins() if with_plugins else each.components for each in REGISTRIES}
    models: list[type[Settings]] = [Experiment, *(model for named in components.values() for model in named.values())]
    references, schema = models_json_schema([(model, "validation") for model in models])
    definitions = _linked(schema["$defs"])
    # A plug-in's class may have the name of another class, and pydantic then gives both longer keys.
    keys = {model: reference["$ref"].removeprefix("#/$defs/") for (model, _), reference in references.items()}
    for registry, named in components.items():
        forms: list[dict[str, Any]] = []
        for name, model in named.items():
            required = definitions[keys[model]].setdefault("required", [])
            if not required:  # its name alone will do
                forms.append({"const": name})
            forms.append({"$ref": f"#/$defs/{keys[model]}"})
            if name != registry.default:
                required.append("type")
        definitions[registry.kind] = {"anyOf": forms}
    root = definitions.pop(keys[Experiment])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
