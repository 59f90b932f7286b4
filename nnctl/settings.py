"""Strict, typed settings: the base of every block of a config, and registries of interchangeable components."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from nnctl.entry_points import installed_plugins
from nnctl.errors import InputError
from nnctl.wording import suggest


def _find(name: object, valid: Collection[str]) -> str | None:
    """The valid name that `name` spells, whatever its case and separators: LeakyReLU is leaky_relu."""
    letters = re.sub(r"[-_ ]", "", str(name).lower())
    return next((candidate for candidate in valid if re.sub(r"[-_ ]", "", candidate.lower()) == letters), None)


def _spelt(name: object, valid: Collection[str]) -> str:
    if found := _find(name, valid):
        return found
    raise ValueError(f"unknown name {name!r}; {suggest(name, valid)}")


def named(*valid: str) -> BeforeValidator:
    """Lets a field of literal names take any spelling of them, and suggests one after a typo."""
    return BeforeValidator(lambda name: _spelt(name, valid))


def expecting(description: str, *words: str) -> WrapValidator:
    """Gives a field of several types one message, in place of one for each. `words` pass in any case."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(str(value).lower() if str(value).lower() in words else value)
        except ValidationError:
            raise ValueError(f"expected {description}, not {value!r}") from None

    return WrapValidator(validate)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _yes_or_no(value: object) -> object:
    return {"yes": True, "on": True, "no": False, "off": False}.get(str(value).lower(), value)


def _text(value: object) -> object:
    return str(value) if isinstance(value, int | float) else value


Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Natural = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Switch = Annotated[bool, BeforeValidator(_yes_or_no)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_text, json_schema_input_type=str | float)]
BatchSize = Annotated[Count | Literal["full"], expecting("a whole number from 1, or full", "full")]

# A union of a mapping and a plain value reports only the errors of the form that was written.
MAPPING, PLAIN = "<mapping>", "<plain>"
BY_FORM = Discriminator(lambda value: MAPPING if isinstance(value, dict | BaseModel) else PLAIN)


def _problem(message: str, at: tuple[str | int, ...], value: object) -> InitErrorDetails:
    error = PydanticCustomError("worded", "{message}", {"message": message})
    return InitErrorDetails(type=error, loc=at, input=value)


class Settings(BaseModel):
    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, validate_default=False
    )

    @model_validator(mode="wrap")
    @classmethod
    def _word_errors(cls, value: object, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(value)
        except ValidationError as invalid:
            problems = [_problem(cls._word(error), error["loc"], error["input"]) for error in invalid.errors()]
            raise ValidationError.from_exception_data(cls.__name__, problems) from None

    @classmethod
    def _word(cls, error: ErrorDetails) -> str:
        match error["type"]:
            case "worded" | "value_error":
                return error["msg"].removeprefix("Value error, ")
            case "extra_forbidden" | "invalid_key":
                return f"unknown key {error['loc'][-1]!r}; {suggest(error['loc'][-1], cls.model_fields)}"
            case "missing":
                return "this key is required"
            case "model_type":
                return f"expected a mapping with keys from {', '.join(cls.model_fields)}, not {error['input']!r}"
        found = "nothing" if error["input"] is None else repr(error["input"])
        return f"{error['msg'].replace('Input should be', 'expected')}; found {found}"

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Component(Settings):
    """Settings that `type` picks from a registry."""

    type: str

    @property
    def is_built_in(self) -> bool:
        return self.__module__.startswith("nnctl.")


P = TypeVar("P", bound=Component)


class Registry(Generic[P]):
    """The components of one kind. As a field's annotation it reads `name` or `{type: name, ...}`.

    It holds the built-in ones. Plug-ins are looked for only when a name is not among those.
    """

    instances: ClassVar[list["Registry[Any]"]] = []

    def __init__(self, kind: str, *components: type[P], default: str | None = None) -> None:
        self.kind, self.default = kind, default
        self.components: dict[str, type[P]] = {}
        self.add(*components)
        self.instances.append(self)

    def add(self, *components: type[P]) -> None:
        self.components |= {each.model_fields["type"].default: each for each in components}

    def accepts(self, component: object) -> bool:
        """Whether it derives from the same base, such as Layer, as those that are here."""
        ancestors = next(iter(self.components.values())).__mro__
        return isinstance(component, type) and issubclass(component, ancestors[ancestors.index(Component) - 1])

    def with_plugins(self) -> dict[str, type[P]]:
        """This imports every plug-in."""
        plugins = {name: load_plugin(name) for name in installed_plugins()}
        return self.components | {name: plugin for name, plugin in plugins.items() if self.accepts(plugin)}

    def _named(self, written: object) -> type[P]:
        if name := _find(written, self.components):
            return self.components[name]
        if not (name := _find(written, installed_plugins())):
            cure = suggest(written, [*self, *installed_plugins()])
            is_typo = cure.endswith("?")
            raise ValueError(f"unknown name {written!r}; {cure}{'' if is_typo else '; or install its plug-in'}")
        if not self.accepts(plugin := load_plugin(name)):
            raise ValueError(f"{installed_plugins()[name]} is no {self.kind}; choose from {', '.join(self)}")
        return plugin  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[str]:
        return iter(self.components)

    def __len__(self) -> int:
        return len(self.components)

    def __contains__(self, name: object) -> bool:
        return name in self.components

    def read(self, value: object) -> P:
        if isinstance(value, Component):
            return self._named(value.type).model_validate(value)
        keys = value if isinstance(value, dict) else {"type": value}
        try:
            if (written := keys.get("type", self.default)) is None:
                raise ValueError(f"say which {self.kind} with `type`: one of {', '.join(self)}")
            component = self._named(written)
        except (ValueError, InputError) as error:
            at = ("type",) if keys is value else ()
            raise ValidationError.from_exception_data(self.kind, [_problem(str(error), at, value)]) from None
        return component.model_validate(keys | {"type": component.model_fields["type"].default})

    @staticmethod
    def _write(component: Component) -> str | dict[str, Any]:
        keys = component.model_dump(exclude_none=True)
        return keys if len(keys) > 1 else component.type

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        # A plain function, not a union: only the components that a config names have validators built.
        writer = core_schema.plain_serializer_function_ser_schema(self._write)
        return core_schema.no_info_plain_validator_function(self.read, serialization=writer)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {"registry": self.kind}


def check_plugin_names() -> None:
    """For all plug-ins at once: one with a built-in name would never be asked for."""
    owners = {name: f"nnctl's {registry.kind} {name!r}" for registry in Registry.instances for name in registry}
    for name, plugin in installed_plugins().items():
        if taken := _find(name, owners):
            raise plugin.error(f"has a name that is taken by {owners[taken]}")
        owners[name] = str(plugin)


@cache
def load_plugin(name: str) -> Any:
    """The class of an installed plug-in, imported and checked."""
    check_plugin_names()
    plugin = installed_plugins()[name]
    component = plugin.load()
    if not any(registry.accepts(component) for registry in Registry.instances):
        raise plugin.error(f"points to {plugin.entry_point.value}, which is no subclass of a base in nnctl.plugins")
    if component.model_fields["type"].default != name:
        raise plugin.error(f'needs this line in its class: type: Literal["{name}"] = "{name}"')
    if component.__abstractmethods__:
        raise plugin.error(f"does not define {' or '.join(sorted(component.__abstractmethods__))}")
    try:
        component.model_rebuild()
    except Exception as error:
        raise plugin.error(f"has settings that pydantic cannot check ({str(error).splitlines()[0]})") from error
    return component
