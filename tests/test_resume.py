"""A run that is stopped, in any way, goes on to the same end."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    ROOT,
    blobs,
    compile_everything,
    dense,
    fit,
    log_of,
    nnctl,
    same_weights,
    weights_of,
    write_config,
    write_h5,
)
from kill_and_resume import kill_and_resume

import nnctl as library
from nnctl.api.evaluate import evaluate
from nnctl.api.train import train
from nnctl.errors import InputError, StoppedError
from nnctl.events import CheckpointDue, EpochEnded, Started
from nnctl.execution import sizes
from nnctl.execution.executor import Executor
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.training import descent

X, Y = blobs()
RANDOM = {
    "layers": [dense(8, "relu", dropconnect=0.1), {"type": "batch_norm"}, {"type": "dropout"}, dense()],
    "optimizer": {"lr": 0.3},
    "schedule": {"type": "plateau", "patience_epochs": 1},
}


def timeless(result):
    return [line | {"seconds": 0} for line in log_of(result)]


def assert_same_run(one, other):
    assert same_weights(one, other)
    assert timeless(one) == timeless(other)
    assert one["best_epoch"] == other["best_epoch"]
    assert all((values == weights_of(other, "best")[name]).all() for name, values in weights_of(one, "best").items())


def stopped_at(kind, times, number=signal.SIGINT, **keys):
    """Train until the event has come so often, and then send a real signal."""
    seen = []

    def listener(event):
        if isinstance(event, kind):
            seen.append(event)
            if len(seen) == times:
                os.kill(os.getpid(), number)

    with pytest.raises(StoppedError) as caught:
        train("config.yaml", listener=listener, **keys)
    return caught.value


def test_raising_the_epochs_equals_asking_for_them_at_once():
    whole = fit(**RANDOM, train={"epochs": 12, "early_stopping": {"patience": 4}})
    assert whole["best_epoch"] + 4 == whole["last"]["epoch"] < 12
    train("config.yaml", [f"train.epochs={whole['best_epoch'] + 1}"])
    assert_same_run(whole, train("config.yaml", resume=True))
    assert_same_run(whole, train("config.yaml", resume=True))  # nothing is left to do


@pytest.mark.parametrize("memory", ["auto", "1KB"])
@pytest.mark.parametrize("step", [3, 6, 10])
def test_a_stop_in_mid_epoch(memory, step):
    whole = fit(**RANDOM | {"schedule": "cosine"}, train={"memory": memory, "checkpoint_every": 1})
    stop = stopped_at(CheckpointDue, step, signal.SIGTERM)
    assert stop.exit_code == 143
    assert load_checkpoint(Path("runs/config/2/last.safetensors")).progress["step"] == step
    assert_same_run(whole, train("runs/config/2/config.yaml", resume=True))


@pytest.mark.usefixtures("_all_is_compiled")
@pytest.mark.parametrize("step", [4, 8, 12])  # of 7 in an epoch, of which the last has a shorter batch
def test_a_stop_in_mid_epoch_on_compiled_code(step):
    whole = fit(**RANDOM, train={"threads": 2})
    write_config(**RANDOM, train={"threads": 2, "checkpoint_every": 4})
    stopped_at(CheckpointDue, step // 4)
    assert load_checkpoint(Path("runs/config/2/last.safetensors")).progress["step"] == step
    assert_same_run(whole, train("config.yaml", resume=True))


@pytest.mark.usefixtures("_all_is_compiled")
def test_a_signal_during_a_native_call_stops_the_run_after_it(monkeypatch):
    monkeypatch.setattr(sizes, "FLOPS_A_CALL", 1.75e7)  # three steps
    whole = fit(**RANDOM, train={"threads": 2})
    run = Executor.run
    monkeypatch.setattr(Executor, "run", lambda *arguments: signal.raise_signal(signal.SIGINT) or run(*arguments))
    with pytest.raises(StoppedError):
        train("config.yaml")
    monkeypatch.setattr(Executor, "run", run)
    assert load_checkpoint(Path("runs/config/2/last.safetensors")).progress["step"] == 3
    assert_same_run(whole, train("config.yaml", resume=True))


@pytest.mark.parametrize("step", [10, 14, 16, 30])
def test_a_stop_around_the_epoch_in_which_compiling_begins(step, monkeypatch, native_calls):
    compile_everything(monkeypatch.setattr)
    monkeypatch.setattr(sizes, "COMPILE_LAYER", 17 * sizes.NUMPY_LAYER)  # which 14 steps do not repay, and 21 do
    whole = fit(**RANDOM, train={"threads": 2, "epochs": 5, "checkpoint_every": 2})
    native_calls.clear()
    stopped_at(CheckpointDue, step // 2)
    assert set(native_calls) == ({2} if step > 14 else set())
    assert_same_run(whole, train("config.yaml", resume=True))


def test_a_schedule_keeps_the_length_it_began_with():
    fit(schedule={"type": "polynomial", "min_lr": 1e-5}, train={"epochs": 2})
    assert train("config.yaml", ["train.epochs=3"], resume=True)["last"]["lr"] == 1e-5


def test_pretraining_goes_on_from_its_stage():
    whole = fit(layers=[dense(6, "sigmoid", pretrain={"noise": 0.1}), dense(4, "sigmoid", pretrain={}), dense()])
    stopped_at(EpochEnded, 13)
    events = []
    assert_same_run(whole, train("config.yaml", listener=events.append, resume=True))
    assert [event.stage for event in events if isinstance(event, Started)] == ["dense_2", None]


def test_lbfgs_goes_on_from_its_last_iterate():
    whole = fit(layers=[dense()], regularization={"l2": 0.1}, optimizer="lbfgs", train={"epochs": 25})
    stopped_at(EpochEnded, 4)
    resumed = train("config.yaml", resume=True)
    assert timeless(resumed)[:4] == timeless(whole)[:4]
    assert resumed["last"]["objective"] == pytest.approx(whole["last"]["objective"], rel=1e-4)


def test_a_long_epoch_is_saved_by_the_clock(monkeypatch):
    monkeypatch.setattr(descent, "SAVE_EVERY", 0)
    monkeypatch.setattr(sizes, "FLOPS_A_CALL", 0)  # the clock is read between calls
    write_h5(x=X, y=Y)
    events = []
    train(write_config(train={"epochs": 1}), listener=events.append)
    assert events.count(CheckpointDue()) == 7


def test_what_has_changed_is_refused():
    with pytest.raises(InputError, match="no run to resume"):
        train(write_config(), resume=True)
    before = Path(fit()["run"], "config.yaml").read_text()
    with pytest.raises(
        InputError, match=r"layers.0.units was 8, and is now 9\n  optimizer.lr was 0.001, and is now 0.1"
    ):
        train("config.yaml", ["layers.0.units=9", "optimizer.lr=0.1"], resume=True)
    with pytest.raises(InputError, match="already reached epoch 3"):
        train("config.yaml", ["train.epochs=2"], resume=True)
    write_h5(x=X[::-1], y=Y)
    with pytest.raises(InputError, match="train data has changed"):
        train("config.yaml", resume=True)
    assert Path("runs/config/1/config.yaml").read_text() == before


def test_one_writer_and_the_command_that_a_signal_prints():
    write_h5(x=X, y=Y)
    command = [sys.executable, "-m", "nnctl", "train", write_config(train={"epochs": 10**6}), "--out", "my run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not process.stderr.readline().startswith("epoch"):
            pass
        for resume in (True, False):
            with pytest.raises(InputError, match=f"being written by process {process.pid}"):
                train("config.yaml", out="my run", resume=resume)
        process.send_signal(signal.SIGINT)
        last_line = process.stderr.read().splitlines()[-1]
    assert process.returncode == 130
    epochs = len(log_of({"run": "my run"})) + 2
    assert nnctl(*shlex.split(last_line)[1:], "--set", f"train.epochs={epochs}").returncode == 0
    assert [line["epoch"] for line in log_of({"run": "my run"})] == list(range(1, epochs + 1))


def test_a_second_signal_exits_at_once():
    script = """
import os
from nnctl.system.interruption import interruption
with interruption.deferred():
    for count, number in enumerate([2, 15], 1):
        os.kill(os.getpid(), number)
        print(count, flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (143, "1\n")


def test_sigkill_at_random_moments():
    assert kill_and_resume(Path.cwd(), kills=4, seed=1, kinds=["dense", "streamed"]) >= 1


def test_sigkill_at_random_moments_on_compiled_code():
    assert kill_and_resume(Path.cwd(), kills=2, seed=0, kinds=["compiled"]) >= 1


def test_a_run_of_format_1_opens_and_resumes():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "old")
    run = Path("old/run")
    best = min(line["val_loss"] for line in log_of({"run": run}))
    assert evaluate(run)["loss"] == pytest.approx(best, rel=1e-5)
    assert library.load(run).predict({"size": [-6, 2], "weight": [None, 9], "town": ["Oslo", "no"]}).shape == (2,)
    resumed = train(run / "config.yaml", ["train.epochs=4"], resume=True)
    assert resumed["objective"] == pytest.approx(train(run / "config.yaml")["objective"], rel=1e-4)


@pytest.mark.parametrize("lost", ["last.safetensors", "best.safetensors", "metrics.jsonl"])
def test_a_run_that_has_lost_a_file_is_left_as_it_is(lost):
    run = Path(fit()["run"])
    (run / lost).unlink()
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(InputError, match=f"{lost} is gone"):
        train("config.yaml", ["train.epochs=5"], resume=True)
    assert {path: path.read_bytes() for path in run.iterdir()} == before
