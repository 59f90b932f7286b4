"""The sequence layers of a config as PyTorch's own modules, on (batch, length, channels)."""

from typing import Any

import torch
from torch import Tensor, nn


class LastState(nn.Module):
    def __init__(self, recurrent: nn.RNNBase) -> None:
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x: Tensor) -> Tensor:
        return self.recurrent(x)[0][:, -1]


class RotaryAttention(nn.Module):
    def __init__(self, length: int, units: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.inputs, self.output = nn.Linear(units, 3 * units), nn.Linear(units, units)
        size = units // heads
        angles = torch.arange(length)[:, None, None, None] * 10_000 ** (-torch.arange(0, size, 2) / size)
        self.turns = torch.polar(torch.ones_like(angles), angles)

    def forward(self, x: Tensor) -> Tensor:
        pairs, value = self.inputs(x).unflatten(2, (3, self.heads, -1)).split([2, 1], dim=2)
        turned = torch.view_as_complex(pairs.unflatten(-1, (-1, 2))) * self.turns  # the quickest form in eager mode
        query, key = torch.view_as_real(turned).flatten(-2).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value.squeeze(2).transpose(1, 2))
        return self.output(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class MeanOverSteps(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class RaggedBag(nn.EmbeddingBag):
    """Without the padding, which is quicker than `padding_idx`. So is a dense gradient than a sparse one."""

    def forward(self, x: Tensor) -> Tensor:
        counts = (is_token := x > 0).sum(1)
        return super().forward(x[is_token], counts.cumsum(0) - counts)


def sequence_module(layer: dict[str, Any], probe: Tensor) -> nn.Module:
    _, length, channels = probe.shape
    match layer["type"]:
        case "dense":
            return nn.Linear(channels, layer["units"])
        case "lstm" | "gru" as kind:
            return LastState(getattr(nn, kind.upper())(channels, layer["units"], batch_first=True))
        case "layer_norm":
            return nn.LayerNorm(channels)
        case "attention":
            return RotaryAttention(length, channels, layer["heads"])
        case "global_avg_pool":
            return MeanOverSteps()
        case "residual":
            modules = Residual()
            for inner in layer["layers"]:
                modules.append(sequence_module(inner, probe))
                modules.extend([nn.ReLU(True)] * ("activation" in inner))
                probe = probe.new_zeros(1, length, inner.get("units", probe.shape[-1]))
            return modules
        case other:
            raise SystemExit(f"no peer for layer type {other}")
