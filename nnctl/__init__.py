"""Train neural networks from a YAML file.

result = nnctl.train("config.yaml")
labels = nnctl.load(result["checkpoint"]).predict(x)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from nnctl.errors import NnctlError, NnctlWarning

__version__ = "0.1.0"
__all__ = ["Classifier", "NnctlError", "NnctlWarning", "Regressor", "load", "train"]

if TYPE_CHECKING:
    from nnctl.api.predict import TrainedModel as load  # noqa: N813
    from nnctl.python.estimators import Classifier, Regressor
    from nnctl.python.training import train
else:

    def __getattr__(name):
        """Imported on first use, so that the command line starts quickly."""
        homes = {
            "train": ("nnctl.python.training", "train"),
            "load": ("nnctl.api.predict", "TrainedModel"),
            "Classifier": ("nnctl.python.estimators", "Classifier"),
            "Regressor": ("nnctl.python.estimators", "Regressor"),
        }
        if name not in homes:
            raise AttributeError(f"module 'nnctl' has no attribute {name!r}")
        return getattr(import_module(homes[name][0]), homes[name][1])
