"""The layers for tokens against PyTorch, in float64."""

import numpy as np
import pytest
import torch
from helpers import descend, network_of, objective_of, outputs_of
from torch import nn

TOKENS = np.array([[3, 1, 3, 6, 2], [5, 3, 0, 0, 0], [0, 0, 0, 0, 0], [2, 0, 2, 2, 0]])
KEYS = {"vocabulary": 8, "size": 3, "token_dropout": 0}


def with_same_weight(network, module):
    [weight] = network.named(network.values).values()
    weight[...] = np.random.default_rng(0).normal(size=weight.shape)
    module.double().weight.data[1:] = torch.tensor(weight[1:])
    return module


def assert_same_outputs_and_gradient(network, module, output, compiled):
    y = np.random.default_rng(1).normal(size=output.shape)
    (((output - torch.tensor(y)) ** 2).sum() / (2 * len(y))).backward()
    [gradient] = objective_of(network, "squared_error", TOKENS, y, compiled=compiled)[1].values()
    assert outputs_of(network, TOKENS, compiled) == pytest.approx(output.detach().numpy(), abs=1e-12)
    assert gradient == pytest.approx(module.weight.grad.numpy(), abs=1e-12)


@pytest.mark.parametrize("compiled", [False, True])
def test_embedding(compiled):
    network = network_of([{"type": "embedding", **KEYS}], (5,))
    module = with_same_weight(network, nn.Embedding(8, 3, padding_idx=0))
    assert_same_outputs_and_gradient(network, module, module(torch.tensor(TOKENS)), compiled)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn"])
def test_embedding_bag(mode, compiled):
    network = network_of([{"type": "embedding_bag", "mode": mode, **KEYS}], (5,))
    module = with_same_weight(network, nn.EmbeddingBag(8, 3, mode=mode.replace("sqrtn", "sum"), padding_idx=0))
    output = module(torch.tensor(TOKENS))
    if mode == "sqrtn":
        output = output / torch.tensor([[5], [2], [1], [3]], dtype=torch.float64).sqrt()
    assert_same_outputs_and_gradient(network, module, output, compiled)


@pytest.mark.parametrize("vocabulary", [8, 100])  # the step goes over the whole table, or over the batch's rows
def test_a_bag_trains_as_under_sparse_adam(vocabulary):
    network = network_of([{"type": "embedding_bag", "mode": "mean", **KEYS, "vocabulary": vocabulary}], (5,))
    module = with_same_weight(network, nn.EmbeddingBag(vocabulary, 3, mode="mean", padding_idx=0, sparse=True))
    y = np.random.default_rng(1).normal(size=(2, 3))
    batches = [(TOKENS[:2], y), (TOKENS[2:], y), (TOKENS[1:3], y)]
    descend(network, "squared_error", {"type": "adam", "lr": 0.01, "eps": 1e-30}, batches)
    optimizer = torch.optim.SparseAdam(module.parameters(), lr=0.04, eps=1e-30)  # a bag has four times the rate
    for x, _ in batches:
        optimizer.zero_grad()
        (((module(torch.tensor(x)) - torch.tensor(y)) ** 2).sum() / 4).backward()
        optimizer.step()
    [weight] = network.named(network.values).values()
    assert weight[1:] == pytest.approx(module.weight.detach().numpy()[1:], abs=1e-12)
