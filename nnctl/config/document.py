"""YAML text as plain values that remember where they were written."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from nnctl.errors import InputError, KeyPath

TAG = "tag:yaml.org,2002:"
MOST_BYTES = 1_000_000
MOST_VALUES = 25_000
DEEPEST = 50
PARTS = ("optimizer", "loss", "schedule", "activation", "decoder")  # which a name alone may stand for, as a layer may

# YAML 1.2's plain values, without octal: 1e-3 is a number, while `no` and 010 are text.
PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}
CONVERTERS: dict[str, Callable[[str], object]] = {
    "null": lambda text: None,
    "bool": lambda text: text.lower() == "true",
    "int": int,
    "float": float,
    "str": str,
}
RESOLVERS: dict[str | None, list[tuple[str, re.Pattern[str]]]] = {
    None: [(TAG + kind, re.compile(f"(?:{form})$")) for kind, form in PLAIN_VALUES.items()]
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = RESOLVERS
    composed = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self.composed += 1
        if self.composed > MOST_VALUES:  # before the rest is parsed, which would be slow
            raise OverflowError
        return super().compose_node(parent, index)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that this dialect, or PyYAML's own, would read as something else."""

    yaml_implicit_resolvers = yaml.SafeDumper.yaml_implicit_resolvers | RESOLVERS

    def ignore_aliases(self, data: object) -> bool:
        return True


def to_yaml(values: dict[str, Any]) -> str:
    """A line for each top-level key, with the innermost lists and mappings inline."""
    inline = None if any(isinstance(value, dict | list) for value in values.values()) else False
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, default_flow_style=inline, allow_unicode=True, width=110)


class Document:
    def __init__(self, content: bytes, name: str) -> None:
        if len(content) > MOST_BYTES:
            raise InputError(f"{name} is larger than the limit of {MOST_BYTES:,} bytes for a config")
        self.name = name
        self.problems: list[str] = []
        self.overridden: list[KeyPath] = []
        self._places: dict[KeyPath, str] = {(): name}
        self._count = 0
        self.values = self._parse(content, (), None)
        if not isinstance(self.values, dict):
            raise InputError(f"{name} is not a config: it should be YAML with the keys `data` and `layers`")

    def _parse(self, content: bytes | str, at: KeyPath, place: str | None) -> Any:
        try:
            node = yaml.compose(content, _Loader)
        except yaml.MarkedYAMLError as error:
            where = place or f"{self.name}:{error.problem_mark.line + 1 if error.problem_mark else 1}"
            problem = ", ".join(filter(None, (error.context, error.problem)))
            cure = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
            if "\u00a0" in (content if isinstance(content, str) else content.decode(errors="replace")):
                cure += "; replace its no-break spaces with plain ones"
            raise InputError(f"{where}: not valid YAML: {problem}{cure}") from None
        except yaml.YAMLError:
            raise InputError(f"{place or self.name} is not YAML text; a config must be saved as UTF-8") from None
        except OverflowError:
            raise InputError(f"{place or self.name} passes the limit of {MOST_VALUES:,} values") from None
        except RecursionError:
            raise InputError(f"{place or self.name} is nested deeper than the limit of {DEEPEST} levels") from None
        return node and self._build(node, at, place)

    def _line(self, node: yaml.Node) -> str:
        return f"{self.name}:{node.start_mark.line + 1}"

    def _build(self, node: yaml.Node, at: KeyPath, place: str | None, depth: int = 0) -> Any:
        where = place or self._line(node)
        self._count += 1
        if depth > DEEPEST:
            raise InputError(f"{where}: nested deeper than the limit of {DEEPEST} levels")
        if self._count > MOST_VALUES:
            raise InputError(
                f"{where}: with its aliases expanded, the config passes the limit of {MOST_VALUES:,} values"
            )
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(node, at, place, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            self._places |= {(*at, index): place or self._line(item) for index, item in enumerate(node.value)}
            return [self._build(item, (*at, index), place, depth + 1) for index, item in enumerate(node.value)]
        try:
            return CONVERTERS[node.tag.removeprefix(TAG)](node.value)
        except (KeyError, ValueError):
            raise InputError(f"{where}: cannot read {node.value!r} with the tag {node.tag}") from None

    def _build_mapping(self, node: yaml.MappingNode, at: KeyPath, place: str | None, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        lines: dict[str, int] = {}
        # Merged keys go in first, so that the mapping's own replace them.
        for key, value in sorted(node.value, key=lambda pair: pair[0].tag != TAG + "merge"):
            where = place or self._line(key)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{where}: a key must be a plain name")
            if key.value in lines:
                self.problems.append(f"{where}: {key.value!r} is given twice; it is also on line {lines[key.value]}")
            lines[key.value] = key.start_mark.line + 1
            if key.tag != TAG + "merge":
                self._places[*at, key.value] = where
                values[key.value] = self._build(value, (*at, key.value), place, depth)
                continue
            for merged in reversed(value.value if isinstance(value, yaml.SequenceNode) else [value]):
                if not isinstance(merged, yaml.MappingNode):
                    raise InputError(f"{where}: only mappings can be merged with <<")
                values |= self._build(merged, at, place, depth)
        return values

    def override(self, assignment: str, place: str | None = None) -> None:
        """Apply one `--set dotted.key=value`."""
        place = place or f"--set {assignment}"
        dotted, equals, text = assignment.partition("=")
        if not (equals and dotted.strip()):
            raise InputError(f"{place}: expected KEY=VALUE, as in --set optimizer.lr=0.01")
        at: KeyPath = ()
        holder: Any = {"": self.values}
        key: str | int = ""
        for word in dotted.strip().split("."):
            if isinstance(holder[key], list):
                if not (word.isdecimal() and int(word) < len(holder[key])):
                    raise InputError(f"{place}: {key} has entries 0 to {len(holder[key]) - 1}, not {word}")
                holder, key = holder[key], int(word)
            else:
                if not isinstance(holder[key], dict):
                    # `optimizer: sgd` is short for `{type: sgd}`.
                    names_part = isinstance(holder[key], str) and (key in PARTS or at[-2:-1] == ("layers",))
                    holder[key] = {"type": holder[key]} if names_part else {}
                holder, key = holder[key], word
                holder.setdefault(key, None)
            at = (*at, key)
            self._places.setdefault(at, place)
        self._places[at] = place
        self.overridden.append(at)
        # YAML has a meaning of its own for most of the characters that delimit cells.
        is_a_sign = len(text) == 1 and not text.isalnum() and text != "~"
        holder[key] = text if is_a_sign else self._parse(text, at, place)

    def place(self, at: KeyPath) -> str:
        return next(self._places[at[:length]] for length in range(len(at), -1, -1) if at[:length] in self._places)

    def describe(self, at: KeyPath, problem: str) -> str:
        """A problem with the file, line and key that it concerns."""
        return ": ".join(filter(None, (self.place(at), ".".join(map(str, at)), problem)))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add the file and line to errors that blame a key."""
        try:
            yield
        except InputError as error:
            if error.at:
                raise InputError(self.describe(error.at, str(error))) from None
            raise
