"""What a backbone needs before training: its weights, from the Hugging Face Hub or a file, and pixels from 0 to 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.numpy

from nnctl.data.scaling import Scaling, Statistics, fit_scaling, is_within
from nnctl.data.settings import Data
from nnctl.errors import InputError, KeyPath
from nnctl.events import Listener, Status
from nnctl.nn.layers import Node
from nnctl.nn.layers.backbone import LICENCE, Backbone
from nnctl.nn.layers.convolution import Convolution
from nnctl.nn.network import Network
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array, describe_shape

FILE_NAME = "model.safetensors"
TORCH_KEYS = {"scale": "weight", "running_variance": "running_var"}  # where they differ from ours
TORCH_AXES = 3, 2, 0, 1  # of our convolutions' weights: filters, channels, height, width


def backbone_nodes(network: Network) -> list[Node]:
    return [node for node in network.nodes if isinstance(node.layer, Backbone)]


def _downloaded(backbone: Backbone, at: KeyPath, emit: Listener) -> Path:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(backbone.repository, FILE_NAME), str):
        return Path(cached)
    emit(Status(f"downloading the weights of {backbone.repository} ({LICENCE}) from the Hugging Face Hub"))
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(backbone.repository, FILE_NAME))  # fails at once; a download retries
        return Path(hub.hf_hub_download(backbone.repository, FILE_NAME))
    except Exception as error:  # the client's failures share no other base
        cause = str(error.__cause__ or error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"cannot download the weights of {backbone.name} ({cause}). On a machine with a network, fetch "
            f"https://huggingface.co/{backbone.repository}/resolve/main/{FILE_NAME}, and name that file in this "
            f"layer as `weights: {FILE_NAME}`",
            at,
        ) from None


def _read(path: Path) -> dict[str, Array]:
    try:
        return safetensors.numpy.load_file(path)
    except OSError as error:
        raise InputError(f"cannot read the weights {path}: {'it is a folder' if path.is_dir() else error}") from None
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is cut short, or no safetensors file of float32 or float16 ({error})") from None


def _by_torch_name(nodes: list[Node]) -> Iterator[tuple[str, Parameter]]:
    for node in nodes:
        for parameter in node.parameters:
            if not (isinstance(node.layer, Convolution) and parameter.key == "bias"):  # ResNet's have none
                yield f"{node.name.partition('.')[2]}.{TORCH_KEYS.get(parameter.key, parameter.key)}", parameter
        yield from _by_torch_name(node.children)


def _copy_into(network: Network, node: Node, tensors: dict[str, Array]) -> None:
    """Raises ValueError, naming the first tensor that does not belong."""
    parameters = dict(_by_torch_name(node.children))
    for name, parameter in parameters.items():
        if name not in tensors:
            raise ValueError(f"it lacks the tensor {name}")
        for index in range(network.members):
            values = parameter.of(network.member(index).values)
            values = values.transpose(TORCH_AXES) if values.ndim == len(TORCH_AXES) else values
            if (shape := tensors[name].shape) != values.shape:
                raise ValueError(f"its tensor {name} is {describe_shape(shape)}, not {describe_shape(values.shape)}")
            values[...] = tensors[name]
        if not np.isfinite(tensors[name]).all():
            raise ValueError(f"its tensor {name} holds NaN or infinity")
    for name in sorted(tensors.keys() - parameters.keys()):
        if not (name.startswith("fc.") or name.endswith(".num_batches_tracked")):
            raise ValueError(f"it has a further tensor, {name}")


def load_backbones(network: Network, emit: Listener) -> None:
    for node in backbone_nodes(network):
        backbone = node.layer
        assert isinstance(backbone, Backbone)
        path = Path(backbone.weights or _downloaded(backbone, node.at, emit))
        at = (*node.at, "weights")
        try:
            _copy_into(network, node, _read(path))
        except InputError as error:
            raise InputError(str(error), at) from None
        except ValueError as error:
            raise InputError(
                f"{path} does not hold the weights of {backbone.name}: {error}; give a file with timm's or "
                "torchvision's names for that network, or set the layer's `name` to the one that the file is of",
                at,
            ) from None


def pixel_scaling(inputs: Statistics, data: Data) -> Scaling:
    """To the range from 0 for black to 1 for white."""
    if data.normalize != "auto":
        scaling = fit_scaling(inputs, data.normalize)
        low, high = inputs.range_after(scaling)
        if not is_within((low, high), (0.0, 1.0)):
            raise InputError(
                f"a backbone takes pixels from 0 to 1, but this gives {low:.3g} to {high:.3g}; set `normalize: auto`",
                ("data", "normalize"),
            )
        return scaling
    if data.image and data.image.depth == "full" and data.image.white:
        return Scaling.by(1 / data.image.white)
    low, high = (float(extreme(values)) for extreme, values in zip((min, max), inputs.extremes, strict=True))
    if low < 0 or high > 255:
        return Scaling([low], [1 / (high - low or 1)])
    return Scaling.by(1 / 255 if high > 1 or inputs.dtype == np.uint8 else 1.0)
