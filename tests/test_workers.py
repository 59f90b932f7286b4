"""Workers hand on their exceptions, and leave the caller's process as they found it."""

import multiprocessing
import operator
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from helpers import blobs, dense, fit, write_config
from test_processes import Ready
from threadpoolctl import ThreadpoolController, threadpool_info

import nnctl
from nnctl.config.loading import load_config
from nnctl.core.planning.division import Division
from nnctl.core.planning.workers import Threads
from nnctl.sweeps import trials

X = blobs()[0]
TEAMS = [Threads, Ready] if sys.platform == "linux" else [Threads]


def settings():
    return (
        [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"],
        np.geterr(),
        np.getbufsize(),
    )


@pytest.fixture
def run():
    """With BLAS on three threads, set from a thread that has ended, as if by the environment."""
    run = fit()["run"]
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(ThreadpoolController().limit, limits=3, user_api="blas").result()
    yield run
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


def test_threads_that_share_a_model_get_their_own_answers_and_leave_the_settings(run):
    model = nnctl.load(run)
    before = settings()
    batches = [X[start:] for start in range(100)]
    expected = [model.probabilities(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(model.probabilities, batches), expected))
        assert settings() == before


def test_the_first_thread_to_begin_may_be_the_first_to_end(run):
    before = settings()
    first, second = Threads(), Threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__).result()
        other.submit(second.__exit__).result()
        assert settings() == one.submit(settings).result() == other.submit(settings).result() == before


def test_interleaved_streams_leave_the_settings(run):
    model = nnctl.load(run)
    with np.errstate(over="raise"):
        before = settings()
        streams = [model.stream(["data.h5"], None, (), None) for _ in range(2)]
        for stream in streams:
            next(stream)
        for stream in streams:
            list(stream)
        assert settings() == before


def test_training_leaves_the_settings_however_it_ends(run):
    before = settings()
    fit()
    with pytest.raises(nnctl.NnctlError, match="diverged"):
        fit(layers=[dense()], loss="squared_error", optimizer={"type": "sgd", "lr": 1e20})
    assert settings() == before


@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize("failing", range(3))
def test_a_workers_exception_is_raised_once_the_others_are_done(team, failing):
    with team(Division(3)) as team:
        done = team.array((3,), int)
        jobs = [[partial(time.sleep, 0.05), partial(done[index : index + 1].fill, 1)] for index in range(3)]
        failure = [partial(operator.truediv, 1, 0)]
        with pytest.raises(ZeroDivisionError, match="division by zero"):
            team.run(*jobs[:failing], failure, *jobs[failing + 1 :])
        assert done.tolist() == [index != failing for index in range(3)]
        done[...] = 0
        team.run(*jobs)
        assert done.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("error", "reason"), [(ValueError("no such axis"), "ValueError: no such axis"), (MemoryError(), "MemoryError")]
)
def test_a_trials_exception_is_its_reason(monkeypatch, error, reason):
    def set_up(*arguments, **options):
        raise error

    monkeypatch.setattr(trials, "set_up", set_up)
    monkeypatch.setattr(trials.signal, "signal", lambda *arguments: None)
    ours, theirs = multiprocessing.Pipe()
    worker = threading.Thread(target=trials.serve, args=(theirs, trials.Rules(None, "val_loss", False)))
    worker.start()
    with ours:
        ours.send(load_config(write_config())[0])
        assert ours.poll(60)
        assert ours.recv() == ("failed", [], reason)
    worker.join()
