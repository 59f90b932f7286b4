"""Workers that are processes give the same bits as threads, and never outlive or hang their trainer."""

import gc
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import dense, fit, same_weights, write_config, write_h5

from nnctl.core.planning import processes
from nnctl.core.planning.division import Division
from nnctl.core.planning.processes import Processes
from nnctl.core.planning.workers import Threads
from nnctl.core.step.objective import Objective
from nnctl.errors import WorkError
from nnctl.inspection.specimens import specimens
from nnctl.system.machine import usable_cores
from nnctl.training import loop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are threads on this system")

LAYERS = [
    {"type": "conv2d", "filters": 4, "kernel": 3},
    {"type": "batch_norm", "activation": "relu"},
    {"type": "max_pool"},
    {"type": "dropout"},
    dense(6, "sigmoid", sparsity={"target": 0.1, "weight": 1}, regularization={"frobenius": 0.01}),
    dense(),
]


class Ready(Processes):
    """Does no work on threads."""

    def __enter__(self):
        super().__enter__()
        while not self.has_processes:
            self.run([])
        return self


@pytest.fixture(autouse=True)
def _images():
    write_h5(x=np.random.default_rng(0).integers(256, size=(150, 8, 8, 1), dtype="uint8"), y=np.arange(150) % 2)


def helpers_of(process):
    return Path(f"/proc/{process}/task/{process}/children").read_text().split()


def has_a_job(helper):
    """A worker maps the shared memory when it gets its first."""
    started = b"\0-P\0" in Path(f"/proc/{helper}/cmdline").read_bytes()
    return started and "memfd:nnctl" in Path(f"/proc/{helper}/maps").read_text()


@pytest.mark.parametrize(
    ("layers", "batch_size"), [(LAYERS, 31), (LAYERS[2:], "full"), ([LAYERS[0], *LAYERS[2:4], dense()], 70)]
)
def test_training_is_the_same_bit_for_bit(monkeypatch, layers, batch_size):
    results = []
    for team in (Threads, Ready):
        monkeypatch.setattr(loop, "lasting_team", lambda division, team=team: team(Division(3, 1, 8)))
        results.append(fit(layers=layers, optimizer={"clip_norm": 0.1}, train={"batch_size": batch_size}))
    assert same_weights(*results)
    assert results[0]["val_loss"] == results[1]["val_loss"]


def test_every_part_can_be_replayed_by_a_process():
    division = Division(2, usual_rows=64)
    with Threads(division) as threads, Ready(division) as others:
        for name, specimen in specimens():
            one, other = (Objective(specimen.network, specimen.loss, team) for team in (threads, others))
            for objective in (one, other):
                objective.batch(*specimen.batch)
            assert one.totals == other.totals, name
            assert np.array_equal(one.gradient, other.gradient), name


def test_a_dead_worker_is_an_error_not_a_hang():
    before = set(helpers_of(os.getpid()))
    with Ready(Division(2)) as team:
        (helper,) = set(helpers_of(os.getpid())) - before
        os.kill(int(helper), signal.SIGKILL)
        with pytest.raises(WorkError, match="worker process died"):
            team.run([], [])


@pytest.mark.parametrize("python", ["missing", "/bin/false"])
def test_threads_go_on_where_no_process_starts(monkeypatch, python):
    monkeypatch.setattr(loop, "lasting_team", lambda division: Processes(Division(2)))
    usual = fit(layers=LAYERS)
    monkeypatch.setattr(processes, "LAUNCH_AFTER", 0)
    monkeypatch.setattr(sys, "executable", python)
    assert same_weights(usual, fit(layers=LAYERS))


@pytest.mark.skipif(usable_cores() < 2, reason="workers are threads on one core")
@pytest.mark.parametrize(("send", "number", "code"), [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)])
def test_workers_end_with_their_trainer(send, number, code):
    config = write_config(
        layers=[dense(600), dense(600), dense()], train={"epochs": 10**6, "batch_size": 64, "threads": 2}
    )
    command = [sys.executable, "-m", "nnctl", "train", config]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as trainer:
        try:
            while not (working := [each for each in helpers_of(trainer.pid) if has_a_job(each)]):
                assert trainer.poll() is None
                time.sleep(0.02)
            send(trainer.pid, number)
            assert trainer.wait(60) == code
        finally:
            trainer.kill()
    with suppress(FileNotFoundError, ProcessLookupError):
        for _ in range(3000):
            if not has_a_job(working[0]):
                return
            time.sleep(0.02)
        pytest.fail("the worker outlived its trainer")


def test_processes_start_from_an_untidy_interpreter():
    script = """
import functools, pathlib, sys
from test_processes import Division, Ready
sys.path.append(pathlib.Path("lib"))
with Ready(Division(2)) as team:
    values = team.array((3,), int)
    team.run([], [functools.partial(values.fill, 7)])
sys.exit(int(values.sum()))
"""
    closing = ["bash", "-c", '"$@" <&- >&- 2>&-', "-", sys.executable, "-c", script]
    assert subprocess.run(closing, cwd=Path(__file__).parent, timeout=60).returncode == 21


def test_a_run_lets_go_of_its_memory_at_once(monkeypatch):
    monkeypatch.setattr(loop, "lasting_team", lambda division: Ready(Division(2)))
    gc.collect()
    gc.disable()
    try:
        before = Path("/proc/self/maps").read_text().count("memfd:nnctl")
        fit(layers=LAYERS)
        assert Path("/proc/self/maps").read_text().count("memfd:nnctl") == before
    finally:
        gc.enable()
