"""A checkpoint of format 1, as the present format would have it."""

import json
import math

from nnctl.nn.optimizers import Adagrad, Adam, AdamW, Optimizer, Rmsprop
from nnctl.ops.arrays import Array


def migrated_metadata(metadata: dict[str, str]) -> dict[str, str]:
    preprocessing = json.loads(metadata["preprocessing"])
    return metadata | {"preprocessing": json.dumps(preprocessing | {"reader_version": 1})}


def _renamed_state(optimizer: Optimizer) -> dict[str, tuple[str, float]]:
    """Format 1 had other names for an optimizer's state, and left constant factors out of it."""
    match optimizer:
        case Adam(betas=[beta1, beta2]) | AdamW(betas=[beta1, beta2]):
            return {"gradients": ("exp_avg", 1 - beta1), "squares": ("exp_avg_sq", 1 - beta2)}
        case Rmsprop(alpha=alpha):
            return {"squares": ("square_avg", 1 - alpha), "velocity": ("momentum_buffer", 1 / math.sqrt(1 - alpha))}
        case Adagrad():
            return {"squares": ("sum", 1)}
    return {"velocity": ("momentum_buffer", 1)}


def migrated_tensors(tensors: dict[str, Array], optimizer: Optimizer, state_prefix: str) -> dict[str, Array]:
    migrated = dict(tensors)
    for old, (new, factor) in _renamed_state(optimizer).items():
        for name in tensors:
            if (parameter := name.removeprefix(f"{state_prefix}{old}/")) != name:
                migrated[f"{state_prefix}{new}/{parameter}"] = factor * migrated.pop(name)
    return migrated
