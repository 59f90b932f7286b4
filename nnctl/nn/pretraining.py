"""A layer's `pretrain` block: how it is fitted alone, before the whole network trains."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, Tag, model_validator

from nnctl.file_settings import Selection
from nnctl.nn.activations import AnyActivation
from nnctl.nn.losses import AnyLoss
from nnctl.nn.optimizers import AnyOptimizer
from nnctl.nn.penalties import Activity, Regularization, Sparsity
from nnctl.nn.schedules import AnySchedule
from nnctl.settings import BY_FORM, MAPPING, PLAIN, BatchSize, Count, Fraction, Positive, Settings, named

Method = Literal["autoencoder", "kmeans", "gmm", "supervised"]

DESCENT_KEYS = {"optimizer", "schedule", "batch_size", "regularization"}
AUTOENCODER_KEYS = {"sparsity", "activity", "noise", "decoder", "loss"}


class Gaussian(Settings):
    """Noise of this deviation, added to every input."""

    gaussian: Positive


class Pretrain(Settings):
    """Fit this layer alone on the outputs of earlier ones. It inherits seed, dtype, compile, threads and memory."""

    method: Annotated[Method, named(*get_args(Method))] = "autoencoder"
    data: Selection | None = Field(default=None, description="Other, unlabelled rows. Default: the training rows.")
    patches: Count | None = Field(default=None, description="How many a convolution learns from. Default: 100,000.")
    whiten: Annotated[Literal["zca"], named("zca")] | None = None
    whiten_floor: Positive = Field(default=0.1, description="Added to each variance, as a share of their mean.")
    epochs: Count | None = Field(default=None, description="Default: 10, or 100 iterations of lbfgs, kmeans or gmm.")
    optimizer: AnyOptimizer | None = None
    schedule: AnySchedule | None = None
    batch_size: BatchSize | None = None
    regularization: Regularization | None = None
    sparsity: Sparsity | None = None
    activity: Activity | None = None
    noise: Annotated[Annotated[Fraction, Tag(PLAIN)] | Annotated[Gaussian, Tag(MAPPING)], BY_FORM] | None = Field(
        default=None, description="The share of inputs to drop, or {gaussian: deviation}."
    )
    decoder: AnyActivation | None = Field(
        default=None, description="Default: sigmoid for inputs in [0, 1], else linear."
    )
    loss: AnyLoss | None = None

    @model_validator(mode="after")
    def _keys_suit_the_method(self) -> Self:
        unused = {"autoencoder": set(), "supervised": AUTOENCODER_KEYS | {"data"}}.get(
            self.method, AUTOENCODER_KEYS | DESCENT_KEYS
        )
        if given := sorted(key for key in unused if getattr(self, key) is not None):
            raise ValueError(f"the method {self.method} has no use for {', '.join(given)}")
        return self
