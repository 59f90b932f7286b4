"""A config after its data and its machine have settled all that the user left open. Runs store this one."""

from typing import Annotated

from nnctl.config.experiment import Experiment, TaskName, Train
from nnctl.config.scores import MONITORS, named_score
from nnctl.nn.losses import AnyLoss
from nnctl.settings import Count, Text
from nnctl.system.machine import fair_share
from nnctl.system.ranks import World


class ResolvedTrain(Train):
    threads: Count  # of each rank
    monitor: Annotated[Text, named_score(*MONITORS)]


class ResolvedExperiment(Experiment):
    task: TaskName
    loss: AnyLoss
    train: ResolvedTrain


def resolve_train(train: Train, world: World) -> ResolvedTrain:
    """With `auto` replaced by what it means here. Until the splits are drawn, it counts on validation rows."""
    cores, memory = fair_share(world)
    return ResolvedTrain.model_construct(**dict(train)).replace(
        threads=cores if train.threads == "auto" else train.threads,
        memory=f"{memory // 2_000_000}MB" if train.memory == "auto" else train.memory,
        monitor=train.monitor or "val_loss",
    )
