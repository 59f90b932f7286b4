"""Everything that a config can say."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, TypeAdapter, model_validator

from nnctl.config.scores import MONITORS, named_score
from nnctl.config.sweep import Sweep
from nnctl.data.settings import Data
from nnctl.file_settings import PretrainedWeights
from nnctl.heads import HEADS
from nnctl.nn.layers import AnyLayer, WeightedLayer, flattened
from nnctl.nn.losses import AnyLoss
from nnctl.nn.optimizers import Adam, AdamW, AnyOptimizer, Lbfgs
from nnctl.nn.penalties import Regularization
from nnctl.nn.schedules import AnySchedule, Constant
from nnctl.settings import BatchSize, Count, Natural, NonNegative, Settings, Switch, Text, expecting, named
from nnctl.system.machine import usable_memory

MOST_LAYERS, MOST_THREADS, MOST_MEMBERS = 1000, 1024, 100
DEVICES = ("cpu", "cuda")


def _bytes(size: str) -> int:
    return int(TypeAdapter(ByteSize).validate_python(size))


def _size(size: str) -> str:
    if size != "auto" and not (re.search(r"[a-zA-Z]", size) and _bytes(size)):
        raise ValueError("a size needs a unit")
    return size


if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Annotated[Literal[*HEADS], named(*HEADS)]
Size = Annotated[str, AfterValidator(_size), expecting("a size such as 500MB, or auto", "auto")]
Threads = Annotated[
    Annotated[Count, Field(le=MOST_THREADS)] | Literal["auto"],
    expecting(f"a whole number from 1 to {MOST_THREADS}, or auto", "auto"),
]
DecisionThreshold = Annotated[
    Annotated[NonNegative, Field(le=1)] | Literal["f1"], expecting("a probability from 0 to 1, or f1", "f1")
]


class EarlyStopping(Settings):
    """Stop once `train.monitor` has gone `patience` epochs without improving by more than `min_delta`."""

    patience: Count = 5
    min_delta: NonNegative = 0.0


class Train(Settings):
    epochs: Natural = 10
    batch_size: BatchSize = 128
    ensemble: Annotated[Count, Field(le=MOST_MEMBERS)] = Field(
        default=1, description="How many networks are trained and averaged. Each validates on its own fold of the rows."
    )
    shuffle: Switch = True
    dtype: Annotated[Literal["float32", "float64"], named("float32", "float64")] = "float32"
    compile: Switch = Field(default=True, description="Compile the network to native code, where that repays its time.")
    device: Annotated[Literal["cpu", "cuda"], named(*DEVICES)] = Field(
        default="cpu", description="cuda is an NVIDIA GPU. That code has not yet run on a real card."
    )
    tf32: Switch = Field(default=False, description="On a GPU, round the factors of float32 products to TF32.")
    threads: Threads = "auto"
    memory: Size = Field(default="auto", description="The most data to hold in memory; a larger set is streamed.")
    monitor: Annotated[Text, named_score(*MONITORS)] | None = Field(
        default=None, description="What picks the best epoch: loss, objective or a val_ score."
    )
    early_stopping: EarlyStopping | None = None
    anomaly_quantile: Annotated[float, Field(gt=0, le=1)] = Field(
        default=0.99, description="Of an autoencoder's validation errors."
    )
    threshold: DecisionThreshold | None = Field(
        default=None,
        description="For two classes: the probability from which the positive one is predicted. "
        "`f1` chooses it on validation rows.",
    )
    tensorboard: Switch = Field(default=False, description="Also write the log as TensorBoard events.")
    checkpoint_every: Count | None = Field(default=None, description="Also save `last` every so many steps.")

    @model_validator(mode="after")
    def _gpu_needs_compiling(self) -> Self:
        if self.device == "cuda" and not self.compile:
            raise ValueError("a GPU runs only compiled code; set train.device to cpu, or train.compile to true")
        return self

    @property
    def memory_bytes(self) -> int:
        return usable_memory() // 2_000_000 * 1_000_000 if self.memory == "auto" else _bytes(self.memory)

    def rows_in_a_batch(self, rows: int) -> int:
        return rows if self.batch_size == "full" else min(self.batch_size, rows)


class Experiment(Settings):
    """An nnctl config."""

    task: TaskName | None = None
    seed: Natural = 0
    data: Data
    layers: Annotated[list[AnyLayer], Field(min_length=1)]
    init: PretrainedWeights | None = Field(
        default=None, description="A whole model to start from, as `train --from` sets it."
    )
    loss: AnyLoss | None = None
    regularization: Regularization = Regularization.model_construct()
    optimizer: AnyOptimizer = Adam.model_construct()
    schedule: AnySchedule = Constant.model_construct()
    train: Train = Train.model_construct()
    sweep: Sweep | None = None

    @model_validator(mode="after")
    def _can_train(self) -> Self:
        if (count := len(list(flattened(self.layers)))) > MOST_LAYERS:
            raise ValueError(f"there are {count:,} layers, past the limit of {MOST_LAYERS:,}")
        if self.init and self.init.layer:
            raise ValueError("the config's own `init` takes a whole model; move it into a layer, or remove `layer`")
        check_optimizer(self)
        _check_ensemble(self)
        _check_horizon(self)
        return self


def _check_horizon(experiment: Experiment) -> None:
    if not experiment.task or HEADS[experiment.task].forecasts == experiment.data.forecasts:
        return
    if experiment.data.forecasts:
        raise ValueError(f"a horizon is for `task: forecast`, but this is {experiment.task}; remove one of the two")
    raise ValueError("a forecast needs the steps that it sees and predicts: `data.window: {length: 96, horizon: 24}`")


def _check_ensemble(experiment: Experiment) -> None:
    if experiment.train.ensemble == 1:
        return
    if isinstance(experiment.optimizer, Lbfgs):
        raise ValueError("lbfgs trains one network; use another optimizer, or remove train.ensemble")
    if any(isinstance(layer, WeightedLayer) and layer.pretrain for layer in flattened(experiment.layers)):
        raise ValueError("layers cannot be pretrained in an ensemble; remove `pretrain`, or train.ensemble")


def check_optimizer(experiment: Experiment) -> None:
    layers = list(flattened(experiment.layers))
    penalties = [
        layer.regularization or experiment.regularization for layer in layers if isinstance(layer, WeightedLayer)
    ]
    if isinstance(experiment.optimizer, AdamW) and any(penalty.l2 for penalty in penalties):
        raise ValueError("adamw and l2 would both decay the weights; use adam with l2, or adamw's weight_decay")
    if not isinstance(experiment.optimizer, Lbfgs):
        return
    if random := next((layer for layer in layers if layer.is_random), None):
        raise ValueError(
            f"lbfgs compares objectives from one step to the next, which the random noise of a {random.type} layer "
            "would upset; remove the dropout, dropconnect or noise, or use another optimizer"
        )
    if experiment.schedule.warmup or not isinstance(experiment.schedule, Constant):
        raise ValueError("lbfgs finds its own step sizes, so it takes no schedule")
