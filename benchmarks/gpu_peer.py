"""A config's network in PyTorch on a GPU, with the data on the card and no wait for it inside an epoch."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peers import Config, read_data, torch_network, torch_optimizer, torch_tensors

Step = Callable[[Any], None]  # given the numbers of a batch's rows
WARM_UP_STEPS = 3


def as_graph(step: Step, batch_size: int) -> Step:
    """The whole step as one CUDA graph. A shorter last batch still runs eagerly."""
    captured_rows = torch.arange(batch_size, device="cuda")
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            step(captured_rows)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step(captured_rows)

    def replay(rows: Any) -> None:
        if len(rows) < batch_size:
            step(rows)
            return
        captured_rows.copy_(rows)
        graph.replay()

    return replay


def train(config: Config, folder: Path, *, tf32: bool, graphed: bool, device: str = "cuda") -> list[dict[str, float]]:
    """Each epoch's seconds and mean objective."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    x, y = torch_tensors(*read_data(config, folder))
    model, objective = torch_network(config, x)
    model.to(device)
    x, y, total = x.to(device), y.to(device), torch.zeros((), device=device)
    options = {"capturable": True} if graphed and config["optimizer"]["type"] == "adam" else {}
    optimizer = torch_optimizer(config, model, **options)

    def eager(rows: Any) -> None:
        optimizer.zero_grad()
        batch = x[rows]
        loss = objective(batch, batch if config["task"] == "autoencoder" else y[rows])
        loss.backward()
        optimizer.step()
        total.add_(loss.detach(), alpha=len(rows))

    batch_size = config["train"]["batch_size"]
    step = as_graph(eager, batch_size) if graphed else eager
    log = []
    for _ in range(config["train"]["epochs"]):
        start = time.perf_counter()
        total.zero_()
        for rows in torch.randperm(len(x), device=device).split(batch_size):
            step(rows)
        mean = total.item() / len(x)  # which waits for the card
        log.append({"seconds": time.perf_counter() - start, "objective": mean})
    return log
