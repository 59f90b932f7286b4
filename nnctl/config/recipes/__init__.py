"""The networks and training settings that `init` writes, each section with the reason for it."""

from dataclasses import replace

from nnctl.config.recipes.arrays import one_network
from nnctl.config.recipes.base import DataSummary, Section
from nnctl.config.recipes.images import image_model
from nnctl.config.recipes.series import series_model, takes_a_series_ensemble
from nnctl.config.recipes.tables import table_ensemble, takes_the_table_recipe
from nnctl.config.recipes.text import has_text, takes_a_text_ensemble, text_model


def is_an_ensemble(found: DataSummary) -> bool:
    if found.is_series:
        return takes_a_series_ensemble(found)
    if found.images:
        return False
    return takes_a_text_ensemble(found) if has_text(found) else takes_the_table_recipe(found)


def recipe(found: DataSummary) -> list[Section]:
    if found.is_series:
        return series_model(found)
    if found.images:
        return image_model(found, found.images, one_network(replace(found, shape=found.images.shape)))
    if has_text(found):
        return text_model(found)
    return table_ensemble(found) if takes_the_table_recipe(found) else one_network(found)
