"""Cgroups, launchers, Slurm and file systems without locks: on mocks, and under a real mpiexec."""

import errno
import json
import os
import pty
import re
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import ROOT, blobs, fit, log_of, nnctl, write_config, write_h5
from test_mpi import MPIEXEC

from nnctl.api.runs import list_runs
from nnctl.api.sweep import sweep
from nnctl.api.train import train
from nnctl.errors import InputError, WorkError
from nnctl.system import locks, machine

GB = 10**9
NO_LIMIT = 9223372036854771712  # as version 1 writes it


@pytest.fixture(autouse=True)
def _data():
    write_h5(x=blobs()[0], y=blobs()[1])


CGROUPS = {
    "version 2": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/memory.max": 2 * GB,
            "slurm/job_7/memory.max": GB,
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_8/memory.max": 1000,
            "slurm/cpu.max": "250000 100000",
            "slurm/job_7/cpu.max": "200000 50000",
            "slurm/job_7/step_0/cpu.max": "max 100000",
        },
    ),
    "systemd's soft limit": (
        "0::/a.slice/b.scope",
        {"a.slice/memory.high": GB, "a.slice/b.scope/memory.max": 2 * GB, "a.slice/b.scope/cpu.max": "300000 100000"},
    ),
    "version 1": (
        "5:cpuset:/other\n4:memory:/slurm/job_7\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/other\n0::/",
        {
            "memory/slurm/memory.limit_in_bytes": GB,
            "memory/slurm/job_7/memory.limit_in_bytes": NO_LIMIT,
            "memory/other/memory.limit_in_bytes": 1000,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/job_7/cpu.cfs_quota_us": 300000,
            "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
        },
    ),
    "a container that sees only its branch": (
        "0::/docker/abc/job",
        {"job/memory.max": GB, "cpu.max": "300000 100000"},
    ),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_the_smallest_limit_above_the_process_holds(case, monkeypatch):
    own, files = CGROUPS[case]
    Path("own").write_text(f"{own}\n")
    for name, value in files.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(f"{value}\n")
    monkeypatch.setattr(machine, "CGROUP", Path("tree"))
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    assert (machine.usable_cores(), machine.usable_memory()) == (3, GB)


def ranks_in(run):
    return json.loads(Path(run, "environment.json").read_text())["ranks"]


@pytest.mark.parametrize("more", [{}, {"SLURM_PTY_PORT": "1", "PMI_SIZE": "4", "PMI_RANK": "0"}])
def test_an_interactive_slurm_shell_is_one_process(more):
    variables = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", **more}
    terminal, keyboard = pty.openpty()
    done = nnctl("train", write_config(), env=os.environ | variables, stdin=keyboard)
    os.close(terminal)
    os.close(keyboard)
    assert done.returncode == 0, done.stderr
    assert ranks_in("runs/config/1") == 1


def test_further_slurm_tasks_that_mpi_does_not_join_are_refused():
    done = nnctl("train", write_config(), env=os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "1"})
    assert done.returncode == 2
    assert "--mpi=pmix" in done.stderr


def mpiexec(*arguments, **options):
    command = [MPIEXEC, *map(str, arguments)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("ranks", [1, 2])
def test_ranks_that_connect_by_a_port_make_one_run(ranks):
    command = [sys.executable, "-m", "nnctl", "train", write_config()]
    done = mpiexec("-pmi-port", "-n", ranks, *command, env=os.environ | {"SLURM_STEP_NUM_TASKS": "4"})
    assert done.returncode == 0, done.stderr
    assert [ranks_in(run) for run in Path("runs/config").iterdir()] == [ranks]


@pytest.mark.parametrize("rank", [0, 1])
def test_one_failing_rank_ends_a_python_program(rank):
    script = f"""
import os, nnctl
from nnctl.training.loop import Trainer
if os.environ["PMI_RANK"] == "{rank}":
    Trainer.check_weights = lambda self: 1 / 0
nnctl.train("{write_config()}")
"""
    done = mpiexec("-n", 2, sys.executable, "-c", script)
    assert done.returncode
    assert re.search(rf"rank {rank}: Traceback.*ZeroDivisionError", done.stderr, re.DOTALL)


def test_a_mistake_that_all_ranks_share_can_be_caught_in_each():
    script = f"""
import nnctl
try:
    nnctl.train("{write_config()}", ["optimizer.rl=1"])
except nnctl.NnctlError:
    print(nnctl.train("config.yaml")["run"])
"""
    done = mpiexec("-n", 2, sys.executable, "-c", script)
    assert (done.returncode, done.stdout.count("runs/config/1")) == (0, 2)


def test_the_manuals_slurm_script_goes_on_after_its_time_limit():
    (script,) = re.findall(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL)
    assert "--signal=TERM@" in script
    slurm = """
scontrol() { echo "$@" >> asked; }
srun() {
  shift
  "$PYTHON" -m nnctl "$@" &
  if [ -n "$AT_LIMIT" ]; then
    until [ -e runs/job-7/last.safetensors ]; do sleep 0.05; done
    kill -TERM $!
  fi
  wait $!
}
"""

    def job(epochs, **variables):
        write_config(train={"epochs": epochs})
        variables |= {"SLURM_JOB_ID": "7", "PYTHON": sys.executable}
        return subprocess.run(["bash", "-c", slurm + script], env=os.environ | variables, timeout=120).returncode

    job(10**6, AT_LIMIT="yes")
    assert Path("asked").read_text() == "requeue 7\n"
    epochs = len(log_of({"run": "runs/job-7"})) + 2
    assert job(-1) == 2
    assert job(epochs) == 0
    assert Path("asked").read_text() == "requeue 7\n"
    assert [line["epoch"] for line in log_of({"run": "runs/job-7"})] == list(range(1, epochs + 1))


def failing_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def fail_on_folders(monkeypatch, number):
    fsync = os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda file: (failing_with(number) if stat.S_ISDIR(os.fstat(file).st_mode) else fsync)(file)
    )


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_runs_and_sweeps_need_neither_flock_nor_a_folders_fsync(monkeypatch, number):
    monkeypatch.setattr("fcntl.flock", failing_with(number))
    fail_on_folders(monkeypatch, errno.EINVAL)
    fit(sweep={"parameters": {"seed": [1, 2]}})
    assert train("config.yaml", ["train.epochs=4"], resume=True)["last"]["epoch"] == 4
    assert [trial["status"] for trial in sweep("config.yaml", workers=1)["trials"]] == ["complete"] * 2


def test_a_real_failure_to_sync_is_reported(monkeypatch):
    fail_on_folders(monkeypatch, errno.EIO)
    with pytest.raises(WorkError, match="Input/output error"):
        fit()


@contextmanager
def training_without_flock(host):
    script = f"""
import errno, fcntl, platform, socket
def flock(*arguments):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
if {host!r}:
    platform.node = socket.gethostname = lambda: {host!r}
from nnctl.system import locks
locks.LEASE_SECONDS = {locks.LEASE_SECONDS}
from nnctl.cli import main
main()
"""
    command = [sys.executable, "-c", script, "train", write_config(train={"epochs": 10**6}), "--out", "runs/one"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not re.match(r"epoch +3", process.stderr.readline()):
                assert process.poll() is None
            yield process
        finally:
            process.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("host", ["", "node17"])
def test_without_flock_a_second_writer_is_refused_and_a_killed_run_resumes(monkeypatch, host):
    monkeypatch.setattr("fcntl.flock", failing_with(errno.ENOSYS))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    with training_without_flock(host) as process:
        assert list_runs(Path("runs"))["runs"][0]["status"] == "running"
        for resume in (False, True):
            with pytest.raises(InputError, match=f"being written by process {process.pid} on {host}"):
                train("config.yaml", out="runs/one", resume=resume)
    if not host:
        assert list_runs(Path("runs"))["runs"][0]["status"] == "killed"
    epochs = len(log_of({"run": "runs/one"})) + 2
    assert train("config.yaml", [f"train.epochs={epochs}"], "runs/one", resume=True)["last"]["epoch"] == epochs
    assert list_runs(Path("runs"))["runs"][0]["status"] == "finished"
