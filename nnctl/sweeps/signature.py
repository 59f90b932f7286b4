"""A digest of all that makes a sweep's trials comparable, which a later version of nnctl arrives at too."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from nnctl.config.experiment import Experiment
from nnctl.data.settings import SplitName
from nnctl.errors import KeyPath
from nnctl.file_settings import changed, moved
from nnctl.settings import Component, Settings

# The keys of format 1, outside components and inside them. Any later key counts only where it is not at its default.
FIRST_KEYS = """
    task seed data layers loss regularization optimizer schedule train sweep l1 l2 frobenius
    path x y name classes validation test split fold split_seed normalize layout shape augment columns max_categories
    csv image group index of scale flip shift delimiter decimal header encoding size mode
    epochs batch_size shuffle dtype monitor early_stopping anomaly_quantile tensorboard checkpoint_every
    patience min_delta parameters search folds metric prune
"""
FIRST_COMPONENT_KEYS = """
    activation activity alpha betas class_weights clip_norm clip_value contrast delta deviation dropconnect eps every
    filters frozen gamma history init kernel label_smoothing layers length lr min_lr momentum name nesterov padding
    patience_epochs power pretrain rate regularization rise shape size slope sparsity start stride tau type units warmup
    weight_decay
"""


def _later_defaults(settings: Settings, first_keys: str) -> list[str]:
    fields = type(settings).model_fields
    later = ((key, value) for key, value in settings if key not in first_keys.split())
    return [key for key, value in later if value == fields[key].get_default(call_default_factory=True)]


def _without_later_defaults(value: object, at: KeyPath) -> object:
    """A component heeds no `exclude`, but leaves out what is None."""
    if not isinstance(value, Component):
        return value
    return value.replace(**dict.fromkeys(_later_defaults(value, FIRST_COMPONENT_KEYS)))


def _unused_later_keys(settings: Settings) -> dict[str, Any]:
    """In the form of `model_dump`'s `exclude`."""
    unused: dict[str, Any] = dict.fromkeys(_later_defaults(settings, FIRST_KEYS), True)
    for key, value in settings:
        if key not in unused and isinstance(value, Settings) and not isinstance(value, Component):
            unused[key] = _unused_later_keys(value)
    return unused


def signatures(experiment: Experiment, fingerprints: Mapping[SplitName, str]) -> list[str]:
    """The present one, and then that of format 1, whose fingerprints had only their first part."""
    exclude = _unused_later_keys(experiment)
    exclude["sweep"] |= {"trials": True}
    exclude["train"] |= {"threads": True, "memory": True}
    essence = changed(moved(experiment, lambda path, at: ""), _without_later_defaults).model_dump(exclude=exclude)
    first_parts = {split: fingerprint.partition("-")[0] for split, fingerprint in fingerprints.items()}
    return [hashlib.sha256(json.dumps([essence, data]).encode()).hexdigest() for data in (fingerprints, first_parts)]
