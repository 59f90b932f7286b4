"""The networks and training settings that `init` writes, each section with the reason for it."""

from nnctl.config.recipes.arrays import one_network
from nnctl.config.recipes.base import DataSummary, Section
from nnctl.config.recipes.tables import table_ensemble, takes_the_table_recipe


def recipe(found: DataSummary) -> list[Section]:
    return table_ensemble(found) if takes_the_table_recipe(found) else one_network(found)
