"""A fitted encoding, with inputs added for the categories, codes and tokens that further training rows bring."""

from dataclasses import replace

import numpy as np

from nnctl.data.rows import Rows
from nnctl.data.tables.encoder import Encoder
from nnctl.data.tables.encoding import Encoding
from nnctl.data.tables.lookups import common_keys
from nnctl.data.tables.schema import UNLISTED, Field, Schema
from nnctl.data.tables.text_encoding import UNKNOWN, sampled_texts
from nnctl.ops.arrays import Array

NO_INPUT = -1


def _with_categories_of(other: Field, field: Field) -> Field:
    """The field's own categories keep their numbers."""
    new = [text for text in other.categories if text not in field.categories]
    categories = field.categories | {text: number for number, text in enumerate(new, len(field.categories))}
    aliases = {value: text for value, text in other.aliases.items() if value not in categories}
    return replace(
        field, categories=categories, spellings=other.spellings | field.spellings, aliases=aliases | field.aliases
    )


def grown(encoding: Encoding, found: Schema, rows: Rows, most_categories: int) -> Encoding:
    """`rows` are raw, with the schema `found`. What a new encoding of them would give an input gets one here too."""
    blocks = (x for x, _ in rows.blocks())
    is_indexed = any(code.is_indexed for code in encoding.codes)
    fresh = Encoding.fit(found, blocks, None if is_indexed else most_categories, clips=False)
    others = {field.name: field for field in fresh.schema.inputs}
    can_grow = is_indexed or not encoding.text  # one-hot inputs pass through a layer for text
    fields = [
        _with_categories_of(others[field.name], field) if field.kind == "category" and can_grow else field
        for field in encoding.schema.inputs
    ]
    encoding = replace(encoding, schema=replace(encoding.schema, inputs=fields))
    if encoding.text:
        encoding = replace(encoding, text=encoding.text.grown(sampled_texts(found.inputs, rows)))
    if not encoding.lookups:
        return encoding
    in_order = Encoder(encoding, found, rows.x.shape[1], rows.x).in_order
    common = common_keys((in_order(x) for x, _ in rows.blocks()), [lookup.field for lookup in encoding.lookups])
    lookups = []
    for lookup, keys in zip(encoding.lookups, common, strict=True):
        rare = {UNLISTED} if fields[lookup.field].kind == "category" else set()
        lookups.append(replace(lookup, keys=lookup.keys + sorted(set(keys) - set(lookup.keys) - rare)))
    return replace(encoding, lookups=lookups)


def earlier_inputs(before: Encoding, after: Encoding) -> Array:
    """For each input of `after`, the one of `before` that stood for it: a new category was a rare one, or none."""
    places: list[int] = []
    for (field, code), now, start in zip(before.columns, after.schema.inputs, before.starts, strict=False):
        own = list(range(start, start + code.width(field)))
        if not code.is_indexed:
            known = len(field.categories)
            own[known:known] = [start + known if code.rare else NO_INPUT] * (len(now.categories) - known)
        places += own
    return np.array([*places, *range(before.starts[-1], before.width)])


def earlier_table_rows(before: Encoding, after: Encoding) -> Array:
    """The same for the rows of an embedding, where a new value had its column's first row."""
    rows: list[int] = []
    first = 0
    for old, new in zip(before.lookups, after.lookups, strict=True):
        rows += [*range(first, first + old.size), *[first] * (new.size - old.size)]
        first += old.size
    return np.array(rows)


def earlier_token_rows(before: int, after: int, *, has_unknown: bool) -> Array:
    """The same for vocabularies of these sizes, where a new token was the unknown one or had no vector."""
    rows = np.arange(after)
    rows[before:] = UNKNOWN if has_unknown else NO_INPUT
    return rows


def new_values(before: Encoding, after: Encoding) -> dict[str, int]:
    """How many each column has gained, if any."""
    fields = after.schema.inputs
    counts = {
        new.name: len(new.categories) - len(old.categories)
        for old, new in zip(before.schema.inputs, fields, strict=True)
    }
    counts |= {
        fields[new.field].name: new.size - old.size for old, new in zip(before.lookups, after.lookups, strict=True)
    }
    return {name: count for name, count in counts.items() if count}
