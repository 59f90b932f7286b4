"""Sweeps after a full disk, a kill or a move to another machine, and beside another machine."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import optuna
import pytest
from helpers import blobs, write_config, write_h5
from test_failures import disk_full_at

from nnctl.api.sweep import sweep
from nnctl.errors import InputError, WorkError
from nnctl.events import Notice, Status
from nnctl.sweeps import heartbeats
from nnctl.sweeps.journal import open_journal
from nnctl.system.locks import locked

JOURNAL = Path("runs/config-sweep/journal.log")
RANDOM = {
    "search": "random",
    "trials": 3,
    "parameters": {"optimizer.lr": {"min": 1e-4, "max": 0.1, "log": True}, "layers.0.units": {"min": 2, "max": 50}},
}
STORAGES = [None, "sqlite:///trials.db"]


@pytest.fixture(autouse=True)
def whole(monkeypatch):
    """The trials of an undisturbed sweep."""
    monkeypatch.setattr(heartbeats, "SILENT_SECONDS", 0.0)
    write_h5(x=blobs()[0], y=blobs()[1])
    return sweep(write_config(sweep=RANDOM), out=Path("whole"), workers=1)["trials"]


def continued(storage=None, listener=lambda event: None):
    """The ranking, and the numbers of the trials that it took to get there."""
    done = []

    def listen(event):
        listener(event)
        if isinstance(event, Notice):
            done.extend(map(int, re.findall(r"^trial (\d+)/", event.text)))

    return sweep("config.yaml", workers=1, storage=storage, listener=listen)["trials"], sorted(done)


def test_a_journal_cut_in_any_line_loses_no_finished_trial(whole):
    lines = Path("whole/journal.log").read_bytes().splitlines(keepends=True)
    JOURNAL.parent.mkdir(parents=True)
    results = [index for index, line in enumerate(lines) if b'"row"' in line]
    for cut in [0, 1, *range(results[0], results[1] + 1), len(lines) - 1]:
        JOURNAL.write_bytes(b"".join(lines[:cut]) + lines[cut][:-9])
        assert continued() == (whole, [trial for trial, line in enumerate(results, 1) if line >= cut])
        assert all(map(json.loads, JOURNAL.read_bytes().splitlines()))


def test_a_sweep_goes_on_after_a_full_disk(whole):
    with pytest.raises(WorkError, match="cannot write"), disk_full_at(Path("whole/journal.log").stat().st_size // 2):
        continued()
    trials, done = continued()
    assert trials == whole
    assert 1 not in done


def test_a_journal_that_was_written_on_after_a_cut_is_mended(whole):
    lines = Path("whole/journal.log").read_bytes().splitlines(keepends=True)
    JOURNAL.parent.mkdir(parents=True)
    JOURNAL.write_bytes(b"".join(lines)[:-9] + lines[0] * 3)
    assert continued() == (whole, [])


@contextmanager
def another_machine(storage):
    """It has finished the first trial, and holds the second until it gets a line of input."""
    script = """
import platform, select, sys
platform.node = lambda: "node17"
from nnctl.sweeps import heartbeats, pool
heartbeats.BEAT_SECONDS = 0.1
hear = pool.Pool._hear
def hear_late(self, worker):
    if self._busy[worker][0].number != 1 or select.select([sys.stdin], [], [], 0.05)[0]:
        hear(self, worker)
    else:
        print("holding", file=sys.stderr)
pool.Pool._hear = hear_late
from nnctl.cli import main
main()
"""
    command = [sys.executable, "-c", script, "sweep", "config.yaml", "--workers", "1"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command + (["--storage", storage] if storage else []), text=True, **pipes) as process:
        try:
            while process.stderr.readline() != "holding\n":
                assert process.poll() is None
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("storage", STORAGES)
def test_a_killed_machines_trial_is_redone_by_another(whole, storage):
    with another_machine(storage) as process:
        process.kill()
    assert continued(storage) == (whole, [2, 3])


@pytest.mark.parametrize("storage", STORAGES)
def test_a_live_machine_keeps_its_trial_and_is_waited_for(whole, storage, monkeypatch):
    monkeypatch.setattr(heartbeats, "SILENT_SECONDS", 2.0)
    events_since_waiting = []

    def release_late(event):
        if events_since_waiting or (isinstance(event, Status) and event.text.startswith("waiting")):
            events_since_waiting.append(event)
        if len(events_since_waiting) == 8:  # each takes half a second
            print(file=process.stdin, flush=True)

    with another_machine(storage) as process:
        assert continued(storage, release_late) == (whole, [3])
        assert json.loads(process.stdout.read())["trials"] == whole


def test_a_machine_that_was_taken_for_dead_counts_nothing_twice(whole):
    with another_machine(None) as process:
        with locked(JOURNAL.with_name(".lock"), wait=True):  # so that it does not fall asleep holding that
            process.send_signal(signal.SIGSTOP)
        assert continued() == (whole, [2, 3])
        process.send_signal(signal.SIGCONT)
        printed, said = process.communicate("\n", timeout=60)
    assert json.loads(printed)["trials"] == whole
    assert "trial 2/" not in said


def test_a_sweep_that_version_0_1_0_began_goes_on():
    signature = "2482fa08e27b7d2686e8b82adf7aed1f13f17bbfaf81cbf63b44f32398fc3c9e"  # as it wrote it for these
    write_h5(x=np.arange(80.0).reshape(40, 2), y=np.arange(40) % 2)
    write_config(sweep={"parameters": {"seed": [1, 2]}}, data={"csv": {"delimiter": ";"}, "image": {"size": 8}})
    JOURNAL.parent.mkdir(parents=True)
    study = optuna.create_study(storage=open_journal(JOURNAL), study_name="sweep", direction="maximize")
    study.set_user_attr("signature", signature)
    study.ask().set_user_attr("owner", ("node17", 4711))
    with pytest.raises(InputError, match="another config"):
        sweep("config.yaml", ["data.image.size=9"])
    assert continued()[1] == [1, 2]
