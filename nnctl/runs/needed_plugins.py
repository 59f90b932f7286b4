"""The plug-ins that a run needs, as its checkpoints record them: by name and package, never by module."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import TypeAdapter

from nnctl.entry_points import installed_plugins
from nnctl.errors import InputError
from nnctl.settings import Component, Settings, load_plugin


def _components(value: object) -> Iterator[Component]:
    if isinstance(value, Component):
        yield value
    if isinstance(value, Settings | dict):
        value = list(dict(value).values())
    if isinstance(value, list):
        for item in value:
            yield from _components(item)


def plugins_in(settings: Settings) -> dict[str, dict[str, str]]:
    """The package and the version of each, by its name."""
    names = {each.type for each in _components(settings) if not each.is_built_in}
    plugins = {name: installed_plugins()[name] for name in sorted(names) if name in installed_plugins()}
    return {name: {"package": plugin.package, "version": plugin.version} for name, plugin in plugins.items()}


def require_plugins(checkpoint: Path, recorded: str) -> None:
    """`recorded` is what `plugins_in` gave, as JSON. Any version of the same package will do."""
    for name, needed in TypeAdapter(dict[str, dict[str, str]]).validate_json(recorded).items():
        plugin = installed_plugins().get(name)
        if not plugin or _normalized(plugin.package) != _normalized(needed["package"]):
            found = (
                f"but that name belongs to the package {plugin.package} here" if plugin else "which is not installed"
            )
            raise InputError(
                f"{checkpoint} needs the plug-in {name!r} of the package {needed['package']} {needed['version']}, "
                f"{found}; install that package if you trust it"
            )
        load_plugin(name)


def _normalized(package: str) -> str:
    return package.lower().replace("_", "-").replace(".", "-")
