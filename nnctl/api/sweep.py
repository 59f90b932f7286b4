import copy
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.config.document import to_yaml
from nnctl.config.experiment import Experiment
from nnctl.config.loading import config_name, load_config, portable, validate
from nnctl.config.sweep import Range
from nnctl.errors import InputError, WorkError, require_extra
from nnctl.events import Listener, ignore
from nnctl.file_settings import STANDARD_INPUT
from nnctl.runs.folder import RUNS
from nnctl.sweeps.pool import Pool, warm_up
from nnctl.sweeps.signature import signatures
from nnctl.sweeps.trials import Rules, for_fold
from nnctl.system.files import write_text, writing
from nnctl.system.machine import usable_cores
from nnctl.training.setup.assembly import set_up


def sweep(
    config: str | Path,
    overrides: Sequence[str] = (),
    out: Path | None = None,
    *,
    workers: int | None = None,
    storage: str | None = None,
    listener: Listener = ignore,
) -> dict[str, Any]:
    """Run the trials that are still to do, and write the best config. The same call again goes on where it was."""
    require_extra("optuna", "sweep")
    base, document = load_config(config, overrides)
    if not (settings := base.sweep):
        raise InputError(f"{document.name} has no `sweep` block; see `nnctl sweep --help`")
    if STANDARD_INPUT in base.data.paths:
        raise InputError("every trial reads the data, so it cannot come from standard input")
    warm_up()
    workers = workers or usable_cores()
    folder = out or RUNS / f"{config_name(config)}-sweep"

    def with_values(values: dict[str, Any]) -> Experiment:
        changed = copy.deepcopy(document)
        for key, value in values.items():
            changed.override(
                f"{key}={json.dumps(value, ensure_ascii=False)}", document.place(("sweep", "parameters", key))
            )
        return validate(changed, Path(config).parent).replace(sweep=None)

    def for_a_worker(values: dict[str, Any]) -> Experiment:
        experiment = with_values(values)
        train = experiment.train.replace(threads=1)
        if train.memory == "auto":
            train = train.replace(memory=f"{max(1, train.memory_bytes // workers)}B")
        return experiment.replace(train=train)

    # A mistake that every trial would meet shows now.
    firsts = {
        key: values.min if isinstance(values, Range) else values[0] for key, values in settings.parameters.items()
    }
    with_values(firsts)
    with document.locating():
        metric, own_signatures = _examine(base, listener)
    from nnctl.sweeps.study import Study

    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        study = Study(
            settings,
            metric,
            base.seed,
            storage or folder / "journal.log",
            folder.name if storage else "sweep",
            own_signatures,
        )
        Pool(study, for_a_worker, Rules(settings.folds, metric, study.prunes), listener).run(workers)
    trials = study.ranking()
    if not trials or trials[0]["status"] != "complete":
        raise WorkError(f"no trial is complete{': ' + trials[0]['reason'] if trials else ' yet'}")
    write_text(folder / "best.yaml", to_yaml(portable(with_values(trials[0]["parameters"]), folder)))
    return {
        "sweep": str(folder),
        "config": str(folder / "best.yaml"),
        "metric": metric,
        "best": trials[0],
        "trials": trials,
    }


def _examine(base: Experiment, listener: Listener) -> tuple[str, list[str]]:
    """The metric, and the signatures of all that makes trials comparable."""
    assert base.sweep
    model, dataset = set_up(for_fold(base, 0, base.sweep.folds), listener)
    if "validation" not in dataset.splits:
        raise InputError("trials are ranked on validation rows; set data.validation, or sweep.folds", ("sweep",))
    scores = model.head.validation_scores
    if (metric := base.sweep.metric or scores[0]) not in scores:
        raise InputError(f"this task has no {metric}; choose from {', '.join(scores)}", ("sweep", "metric"))
    return metric, signatures(base, dataset.fingerprints)
