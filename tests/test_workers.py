"""Workers hand on their exceptions, and leave the caller's process as they found it."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import blobs, dense, fit, write_config
from threadpoolctl import ThreadpoolController, threadpool_info

import nnctl
from nnctl.config.loading import load_config
from nnctl.execution.executor import Executor
from nnctl.sweeps import trials

X = blobs()[0]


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
    first, second = Executor(), Executor()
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
