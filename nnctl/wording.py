"""How names, lists and numbers are put in messages and tables."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from nnctl.errors import InputError

# What other tools call our keys and parts; these only guide suggestions.
FOREIGN_NAMES = {
    "gpu": "cuda",
    "learning_rate": "lr",
    "weight_decay": "l2",
    "neurons": "units",
    "linear": "dense",
    "fully_connected": "dense",
    "mse": "squared_error",
    "mean_squared_error": "squared_error",
    "mae": "absolute_error",
    "kernel_size": "kernel",
    "pool_size": "size",
    "out_channels": "filters",
    "gray": "grey",
    "categorical": "category",
    "numeric": "number",
    "bool": "boolean",
    "datetime": "date",
    "dayfirst": "day_first",
    "na_values": "missing",
    "sep": "delimiter",
    "target": "y",
    "swish": "silu",
    "xavier": "glorot_uniform",
}


def suggest(name: object, valid: Collection[str]) -> str:
    """The cure for a misspelt name: the nearest valid one, or else all of them."""
    import difflib  # which --help should not wait for

    known = {foreign: ours for foreign, ours in FOREIGN_NAMES.items() if ours in valid}
    known |= {ours.lower(): ours for ours in valid}
    if nearest := difflib.get_close_matches(str(name).lower(), known, n=1):
        return f"did you mean {known[nearest[0]]!r}?"
    return f"choose from {', '.join(valid)}"


def some_of(names: Sequence[str], most: int, separator: str = ", ") -> str:
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join([*names[:most], *rest])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def require_suffix(output: Path, *suffixes: str, also: Collection[str] = ()) -> None:
    """`also` are accepted, but not suggested."""
    if output.suffix.lower() not in (*suffixes, *also):
        raise InputError(f"give -o a name that ends in {' or '.join(suffixes)}, not {output.name}")


def printable(text: str) -> str:
    """Text from users' files cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda control: repr(control[0])[1:-1], text)
