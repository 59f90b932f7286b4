"""A bag of words and n-grams, for tables with text."""

import math
from typing import Any

from nnctl.config.recipes.base import (
    LARGE_SET,
    SMALL_SET,
    WHY_BEST_EPOCH,
    WHY_ENSEMBLE,
    DataSummary,
    Section,
    dense,
    dropout,
    layer_section,
)
from nnctl.config.recipes.tables import FEWEST_FOR_AN_ENSEMBLE, table_ensemble
from nnctl.data.tables.text_encoding import MOST_TOKENS

MOST_FOR_AN_ENSEMBLE = 100_000  # rows, past which the few that validate are not missed
LARGEST_SIZE = 64
MANY_OUTPUTS = 8


def has_text(found: DataSummary) -> bool:
    return bool(found.schema and found.schema.text_columns)


def takes_a_text_ensemble(found: DataSummary) -> bool:
    return found.independent_rows >= FEWEST_FOR_AN_ENSEMBLE and found.rows <= MOST_FOR_AN_ENSEMBLE


def _outputs(found: DataSummary) -> int:
    return len(found.head.classes or found.head.names)


def _bag(outputs: int, smallest: int) -> dict[str, Any]:
    """Many classes need long vectors to lie apart, and turn on finer differences between texts."""
    size = min(LARGEST_SIZE, max(smallest, 1 << math.ceil(math.log2(outputs))))
    keys = {"ngrams": [3, 4], "token_dropout": 0.65} if outputs >= MANY_OUTPUTS else {"ngrams": [4]}
    return {"type": "embedding_bag", "size": size, **keys}


def _text_alone(found: DataSummary) -> list[Section]:
    outputs = _outputs(found)
    has_many = outputs >= MANY_OUTPUTS
    why_layers = (
        "Each word, word pair and character n-gram gets a vector, and a text is their sum. "
        "Raise token_dropout if that overfits."
    )
    bag = _bag(outputs, 2)
    if found.head.predicts_quantities:  # which dropout would shrink toward their mean
        bag = _bag(outputs, 4) | {"token_dropout": 0.2}
    layers = [bag, *[dropout(0.25)] * has_many, dense()]
    rate = {"optimizer": {"type": "adagrad", "lr": 0.06}, "schedule": {"type": "one_cycle", "rise": 0.1}}
    batch_size = 32 if found.rows < SMALL_SET else 256 if found.rows <= MOST_FOR_AN_ENSEMBLE else 1024
    steps = 480 if has_many else 130
    train = {"epochs": min(60, max(2 if found.rows > LARGE_SET else 4, round(steps * batch_size / found.rows)))}
    return [
        layer_section(why_layers, *layers),
        Section("Adagrad takes large steps for rare tokens, and small ones for common tokens.", rate),
        Section(WHY_ENSEMBLE, {"train": {"ensemble": 4, **train, "batch_size": batch_size}}),
    ]


def _beside_columns(found: DataSummary) -> list[Section]:
    """Wide and deep: hidden layers above the bag would learn the texts by heart before they learned the columns."""
    layers, *others, train = table_ensemble(found)
    *hidden, _ = layers.keys["layers"]
    train.keys["train"]["ensemble"] = 6  # each has its own table of tokens
    outputs = _outputs(found)
    lr_factor = round((50 if outputs >= MANY_OUTPUTS else 5) / train.keys["train"]["epochs"], 2)
    vocabulary = min(MOST_TOKENS, max(2000, 4 * found.rows))
    bag = _bag(outputs, 4) | {"token_dropout": 0.7, "vocabulary": vocabulary, "lr_factor": lr_factor, "layers": hidden}
    why = (
        "A text is the sum of its tokens' vectors, and the other columns go through the inner layers. "
        "Raise lr_factor if the text matters most, and lower it if the text is learned by heart."
    )
    return [layer_section(why, bag, dense()), *others, train]


def text_model(found: DataSummary) -> list[Section]:
    assert found.schema
    is_alone = len(found.schema.inputs) == len(found.schema.text_columns)
    *sections, last = _text_alone(found) if is_alone else _beside_columns(found)
    if not takes_a_text_ensemble(found):
        train = {key: value for key, value in last.keys["train"].items() if key != "ensemble"}
        last = Section(WHY_BEST_EPOCH, {"train": train})
    return [*sections, last]
