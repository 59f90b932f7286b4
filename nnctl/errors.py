"""The failures that reach a user as a message and an exit code, never as a traceback."""

import importlib.util

KeyPath = tuple[str | int, ...]


class NnctlError(Exception):
    exit_code: int


class InputError(NnctlError):
    """Bad usage, config, data or checkpoint. `at` is the config key to blame, if there is one."""

    exit_code = 2

    def __init__(self, message: str, at: KeyPath = ()) -> None:
        super().__init__(message)
        self.at = at


class WorkError(NnctlError):
    """The input was sound but the work failed: divergence, a full disk."""

    exit_code = 1


class DivergedError(WorkError):
    """The objective or a weight is no longer a finite number."""


class StoppedError(NnctlError):
    """A signal asked the work to stop."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal, self.exit_code = signal, 128 + signal


class NnctlWarning(UserWarning):
    """In Python, what the command line says as a notice."""


def missing_package(name: str, extra: str) -> InputError:
    return InputError(f'this needs the package {name}; in the folder of nnctl\'s source, run: pip install ".[{extra}]"')


def require_extra(module: str, extra: str) -> None:
    if not importlib.util.find_spec(module):
        raise missing_package(module, extra)
