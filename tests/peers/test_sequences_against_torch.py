"""Sequence layers against PyTorch, in float64, on series of different lengths."""

import numpy as np
import pytest
import torch
from helpers import dense, network_of, objective_of, outputs_of
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LENGTH, CHANNELS = 7, 8
LENGTHS = torch.tensor([7, 3, 5, 1, 6])
MASK = torch.arange(LENGTH) < LENGTHS[:, None]


def recurrent(module, *, bidirectional, return_sequences):
    def forward(p, x):
        weights = {}
        for prefix, suffix in [("", ""), ("reverse_", "_reverse")][: 1 + bidirectional]:
            weights |= {
                f"weight_ih_l0{suffix}": p[f"{prefix}weight"].T.contiguous(),
                f"weight_hh_l0{suffix}": p[f"{prefix}recurrent_weight"].T.contiguous(),
                f"bias_ih_l0{suffix}": p[f"{prefix}bias"],
                f"bias_hh_l0{suffix}": p.get(f"{prefix}recurrent_bias", 0 * p["bias"]),
            }
        packed = pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
        layer = module(CHANNELS, 3, bidirectional=bidirectional).double()
        steps, last = torch.func.functional_call(layer, weights, (packed,))
        if return_sequences:
            return pad_packed_sequence(steps, batch_first=True)[0]
        return torch.cat(list(last[0] if module is nn.LSTM else last), dim=1)

    keys = {"units": 3, "bidirectional": bidirectional, "return_sequences": return_sequences}
    return {"type": module.__name__.lower(), **keys}, forward


def causal_attention(p, x):
    weights = {
        "in_proj_weight": torch.cat([p[f"{name}_weight"].T for name in ("query", "key", "value")]),
        "in_proj_bias": torch.cat([p[f"{name}_bias"] for name in ("query", "key", "value")]),
        "out_proj.weight": p["weight"].T,
        "out_proj.bias": p["bias"],
    }
    masks = {"key_padding_mask": ~MASK, "attn_mask": torch.ones(LENGTH, LENGTH, dtype=bool).triu(1)}
    layer = nn.MultiheadAttention(CHANNELS, 2, batch_first=True).double()
    return torch.func.functional_call(layer, weights, (x, x, x), masks)[0]


def rotary_attention(p, x):
    """The rotation as a product of complex numbers."""
    q, k, v = (
        (x @ p[f"{name}_weight"] + p[f"{name}_bias"]).unflatten(2, (2, 4)).transpose(1, 2)
        for name in ("query", "key", "value")
    )
    turns = torch.exp(1j * torch.arange(LENGTH).double()[:, None] * torch.tensor([1, 0.01], dtype=torch.double))
    q, k = (torch.view_as_real(torch.complex(*each.chunk(2, -1)) * turns).flatten(-2) for each in (q, k))
    mixed = functional.scaled_dot_product_attention(q, k, v, MASK[:, None, None])
    return mixed.transpose(1, 2).flatten(2) @ p["weight"] + p["bias"]


def causal_convolution(p, x):
    return functional.conv1d(functional.pad(x.mT, (4, 0)), p["weight"].permute(2, 1, 0), p["bias"], dilation=2).mT


CASES = {
    **{
        f"{module.__name__} {both} {sequences}": recurrent(module, bidirectional=both, return_sequences=sequences)
        for module in (nn.LSTM, nn.GRU)
        for both in (False, True)
        for sequences in (False, True)
    },
    "causal attention": ({"type": "attention", "heads": 2, "causal": True, "positions": False}, causal_attention),
    "rotary attention": ({"type": "attention", "heads": 2}, rotary_attention),
    "layer norm": ({"type": "layer_norm"}, lambda p, x: functional.layer_norm(x, [CHANNELS], p["scale"], p["bias"])),
    "dense": (dense(3, flatten=False), lambda p, x: functional.linear(x, p["weight"].T, p["bias"])),
    "conv1d": ({"type": "conv1d", "filters": 3, "kernel": 3, "dilation": 2, "padding": "causal"}, causal_convolution),
    "max": ({"type": "global_max_pool"}, lambda p, x: x.masked_fill(~MASK[..., None], -torch.inf).amax(1)),
}


@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients(case):
    """A layer before it shows the gradient that it passes back."""
    layer, forward = CASES[case]
    random = np.random.default_rng(0)
    network = network_of([dense(CHANNELS, flatten=False), layer | {"name": "it"}], (LENGTH, 3), padded=True)
    network.values += random.uniform(-0.2, 0.2, network.size)
    tensors = {name: torch.tensor(each, requires_grad=True) for name, each in network.named(network.values).items()}
    x, y = random.normal(size=(len(LENGTHS), LENGTH, 3)), random.normal(size=(len(LENGTHS), *network.output_shape))
    x[..., -1] = MASK

    inputs = (torch.tensor(x[..., :-1]) @ tensors["dense_1.weight"] + tensors["dense_1.bias"]) * MASK[..., None]
    expected = forward({name.removeprefix("it."): each for name, each in tensors.items()}, inputs)
    counts = MASK[..., None] if expected.ndim == 3 else 1
    loss = (counts * (expected - torch.tensor(y)) ** 2).sum() / 2 / len(x)
    loss.backward()

    terms, gradients = objective_of(network, "squared_error", x, y)
    assert outputs_of(network, x) == pytest.approx((counts * expected).detach().numpy(), abs=1e-12)
    assert terms[0] == pytest.approx(loss.item(), abs=1e-12)
    for name, gradient in gradients.items():
        assert gradient == pytest.approx(tensors[name].grad.numpy(), abs=1e-12)
