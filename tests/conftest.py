import pytest
from helpers import compile_everything
from hypothesis import HealthCheck, settings

from nnctl.execution.executor import Executor

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cards(monkeypatch):
    """The device cuda is a stand-in on the CPU. The list gets each driver that is opened."""
    from cuda_stand_in import StandIn

    opened = []

    def open_driver(index, *, tf32):
        opened.append(StandIn(index, tf32=tf32))
        return opened[-1]

    monkeypatch.setattr("nnctl.compiler.cuda.device.open_driver", open_driver)
    return opened


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NNCTL_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def native_calls(monkeypatch):
    """The number of workers in each call of compiled code so far."""
    calls, run = [], Executor.run
    monkeypatch.setattr(Executor, "run", lambda self, job, workers: calls.append(workers) or run(self, job, workers))
    return calls


@pytest.fixture
def _all_is_compiled(monkeypatch, native_calls):
    """For a test that must run compiled code on several threads."""
    compile_everything(monkeypatch.setattr)
    yield
    assert max(native_calls) > 1
