"""A document's values as typed settings."""

from typing import TypeVar

from pydantic import ValidationError

from nnctl.config.document import Document
from nnctl.errors import InputError, KeyPath
from nnctl.settings import MAPPING, PLAIN, Settings

S = TypeVar("S", bound=Settings)


def validated(kind: type[S], document: Document, block: str | None = None) -> S:
    """The whole document, or one block of it; or else all of its errors at once, each with its place."""
    problems = list(document.problems)
    under = KeyPath([block] if block else [])
    try:
        settings = kind.model_validate(document.values[block] if block else document.values)
    except ValidationError as invalid:
        for error in invalid.errors():
            keys = (key for key in error["loc"] if key not in (MAPPING, PLAIN, "[key]"))
            problems.append(document.describe((*under, *keys), error["msg"].removeprefix("Value error, ")))
    if problems:
        raise InputError("\n".join(problems))
    return settings
