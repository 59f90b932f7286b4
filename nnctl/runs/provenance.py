"""What is needed to repeat a run: its config, and what it ran on."""

import json
import platform
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from nnctl import __version__
from nnctl.config.document import to_yaml
from nnctl.config.experiment import Experiment
from nnctl.config.loading import portable
from nnctl.data.settings import SplitName
from nnctl.runs.folder import CONFIG, ENVIRONMENT
from nnctl.runs.needed_plugins import plugins_in
from nnctl.system.files import write_text


def describe_run(folder: Path, experiment: Experiment, fingerprints: Mapping[SplitName, str], ranks: int) -> None:
    text = to_yaml(portable(experiment, folder))
    if not (folder / CONFIG).exists() or (folder / CONFIG).read_bytes() != text.encode():
        write_text(folder / CONFIG, text)
    blas = [{key: pool.get(key) for key in ("internal_api", "version", "architecture")} for pool in threadpool_info()]
    environment = {
        "nnctl": __version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "plugins": plugins_in(experiment),
        "blas": next(iter(blas), None),
        "platform": f"{platform.system()} {platform.machine()}",
        "threads": experiment.train.threads,
        "ranks": ranks,
        "data": fingerprints,
    }
    write_text(folder / ENVIRONMENT, json.dumps(environment, indent=2) + "\n")
