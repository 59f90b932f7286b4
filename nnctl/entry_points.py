"""The plug-ins that installed packages declare. Only a package's own metadata ever says what is imported."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from nnctl.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "nnctl.plugins"


class Plugin(NamedTuple):
    """An entry point. Its name is the one that configs use for the class that it points to."""

    entry_point: "EntryPoint"
    package: str
    version: str

    def __str__(self) -> str:
        return f"the plug-in {self.entry_point.name!r} of the package {self.package} {self.version}"

    def error(self, fault: str) -> InputError:
        return InputError(f"{self} {fault}; repair the package, or remove it with: pip uninstall {self.package}")

    def load(self) -> Any:
        try:
            return self.entry_point.load()
        except (Exception, SystemExit) as error:
            raise self.error(f"cannot import {self.entry_point.value} ({type(error).__name__}: {error})") from error


@cache
def installed_plugins() -> dict[str, Plugin]:
    """By name. This imports none of them, but reads every package's metadata, so ask only when one is needed."""
    from importlib.metadata import entry_points

    plugins: dict[str, Plugin] = {}
    for entry_point in sorted(entry_points(group=GROUP), key=lambda each: (each.name, each.value)):
        assert entry_point.dist
        plugin = Plugin(entry_point, entry_point.dist.name, entry_point.dist.version)
        if (other := plugins.setdefault(entry_point.name, plugin)) is not plugin:
            raise plugin.error(f"has a name that is taken by {other}")
    return plugins
