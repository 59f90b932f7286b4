"""A digest of all that makes a sweep's trials comparable, which a later version of nnctl arrives at too."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from nnctl.config.experiment import Experiment
from nnctl.data.settings import SplitName
from nnctl.file_settings import moved
from nnctl.settings import Component, Settings

# The keys of format 1, outside layers and other parts. Any later key counts only where it is not at its default.
FIRST_KEYS = """
    task seed data layers loss regularization optimizer schedule train sweep l1 l2 frobenius
    path x y name classes validation test split fold split_seed normalize layout shape augment columns max_categories
    csv image group index of scale flip shift delimiter decimal header encoding size mode
    epochs batch_size shuffle dtype monitor early_stopping anomaly_quantile tensorboard checkpoint_every
    patience min_delta parameters search folds metric prune
"""


def _unused_later_keys(settings: Settings) -> dict[str, Any]:
    """In the form of `model_dump`'s `exclude`."""
    unused: dict[str, Any] = {}
    for key, value in settings:
        default = type(settings).model_fields[key].get_default(call_default_factory=True)
        if key not in FIRST_KEYS.split() and value == default:
            unused[key] = True
        elif isinstance(value, Settings) and not isinstance(value, Component):
            unused[key] = _unused_later_keys(value)
    return unused


def signatures(experiment: Experiment, fingerprints: Mapping[SplitName, str]) -> list[str]:
    """The present one, and then that of format 1, whose fingerprints had only their first part."""
    exclude = _unused_later_keys(experiment)
    exclude["sweep"] |= {"trials": True}
    exclude["train"] |= {"threads": True, "memory": True}
    essence = moved(experiment, lambda path, at: "").model_dump(exclude=exclude)
    first_parts = {split: fingerprint.partition("-")[0] for split, fingerprint in fingerprints.items()}
    return [hashlib.sha256(json.dumps([essence, data]).encode()).hexdigest() for data in (fingerprints, first_parts)]
