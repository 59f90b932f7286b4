"""Write config.md from the config's schema: python docs/make_reference.py"""

import json
import re
from pathlib import Path

from nnctl.config.schema import REGISTRIES, config_schema

INTRODUCTION = """\
# Config reference

Generated from `nnctl schema` by `docs/make_reference.py`.

A config needs only `data` and `layers`. Paths are relative to the config; those in `--set KEY=VALUE`, and those of a
config on standard input, to the working folder. `--set` takes dotted keys and YAML values, as in
`--set layers.0.units=64`; an empty value removes an optional block.

A layer, activation, loss, optimizer or schedule is written as its name, or as `{type: name, ...}` with its keys. Names
may be in any case. `1e-3` is a number, while `no`, `off` and `010` are text wherever a name is expected.
[Mathematics](mathematics.md) has the conventions behind the formulas.
"""
SCHEMA = config_schema()
DEFINITIONS = SCHEMA["$defs"]
KINDS = {"integer": "whole number", "number": "number", "string": "text", "boolean": "true or false"}


def title_of(name):
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.removesuffix("Settings")).lower()


def takes(schema):
    """What a key takes, in words."""
    if name := title_of(schema.get("$ref", "").rpartition("/")[2]):
        return f"[{name}](#{name})"
    if forms := schema.get("anyOf") or schema.get("oneOf"):
        if [form.get("type") for form in forms[:2]] == ["string", "number"]:  # a name may look like a number
            forms = [forms[0], *forms[2:]]
        return " or ".join(dict.fromkeys(takes(form) for form in forms if form.get("type") != "null"))
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{word}`" for word in schema.get("enum") or [schema["const"]])
    if schema.get("type") == "array":
        return f"a list, each {takes(schema['items'])}"
    if schema.get("type") == "object":
        return f"names, each with {takes(schema['additionalProperties'])}"
    return KINDS.get(schema.get("type"), "values")


def default(key, schema, required):
    value = schema.get("default")
    value = value.get("type") if isinstance(value, dict) and "type" in value else value
    if isinstance(value, dict):
        value = {name: each for name, each in value.items() if each} if key == "every" else None
    return "required" if key in required else "" if value in (None, {}) else f"`{json.dumps(value)}`".replace('"', "")


def table(definition, without=()):
    required = definition.get("required", ())
    rows = [
        f"| `{key}` | {takes(schema)} | {default(key, schema, required)} | {schema.get('description', '')} |"
        for key, schema in definition["properties"].items()
        if key != "type" and key not in without
    ]
    return "\n".join(["| Key | Takes | Default | |", "|---|---|---|---|", *rows]) if rows else ""


def section(level, title, definition, without=()):
    return [f"{'#' * level} {title}", definition.get("description", "").replace("|", "\\|"), table(definition, without)]


def reference():
    parts = {part.__name__ for registry in REGISTRIES for part in registry.components.values()}
    blocks = [INTRODUCTION.strip(), "## Top level", table(SCHEMA)]
    for name in ("Data", "Train"):
        blocks += section(2, name.lower(), DEFINITIONS[name])
    for registry in REGISTRIES:
        members = [DEFINITIONS[part.__name__] for part in registry.components.values()]
        shared = {
            key: schema
            for key, schema in members[0]["properties"].items()
            if all(each["properties"].get(key) == schema for each in members)
        }
        blocks += section(
            2, registry.kind, {"properties": shared, "description": f"Every {registry.kind} takes:" * bool(shared)}
        )
        for name, definition in zip(registry, members, strict=True):
            blocks += section(3, f"`{name}`", definition, shared)
    blocks.append("## Blocks")
    for name, definition in DEFINITIONS.items():
        if "properties" in definition and name not in {*parts, "Data", "Train"}:
            blocks += section(3, title_of(name), definition)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(reference(), encoding="utf-8")
