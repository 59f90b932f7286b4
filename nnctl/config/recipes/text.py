"""A bag of words and n-grams, for tables with text."""

from nnctl.config.recipes.base import DataSummary, Section, dense, dropout, layer_section


def has_text(found: DataSummary) -> bool:
    return bool(found.schema and found.schema.text_columns)


def takes_a_text_ensemble(found: DataSummary) -> bool:
    return False


def text_model(found: DataSummary) -> list[Section]:
    rate = {"optimizer": {"type": "adam", "lr": 0.005, "betas": [0.9, 0.99]}, "schedule": "one_cycle"}
    return [
        layer_section("Each token gets a vector, and a text is their sum.", "embedding_bag", dropout(0.3), dense()),
        Section("The rate rises briefly and then falls to zero.", rate),
        Section("The best epoch is kept.", {"train": {"epochs": 12, "batch_size": 256}}),
    ]
