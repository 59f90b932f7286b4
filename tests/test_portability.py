"""What can be checked of Windows and macOS on Linux."""

import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from helpers import ROOT, network_of, table_text, write_config

from nnctl.compiler.cpu.jit import machine_for, parse
from nnctl.compiler.options import Options, Target
from nnctl.errors import WorkError
from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective
from nnctl.inspection.test_cases import all_cases
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.system import files, locks


def without_posix(*arguments, **options):
    """Text that nnctl opens without an encoding is an error, since Windows would not take it for UTF-8."""
    command = [sys.executable, "-X", "warn_default_encoding", ROOT / "tests/without_posix.py", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stderr
    assert not re.findall(rf"{re.escape(str(ROOT / 'nnctl'))}.*EncodingWarning", done.stderr)
    return done.stdout


def test_every_module_imports_without_posix():
    assert without_posix() == ""


def test_the_main_commands_run_without_posix():
    Path("table.csv").write_text(table_text(), encoding="utf-8")
    write_config(data={"path": "table.csv", "y": "kind"}, sweep={"parameters": {"seed": [1, 2]}})
    without_posix("train", "config.yaml")
    assert (
        json.loads(without_posix("train", "config.yaml", "--resume", "--set", "train.epochs=4"))["last"]["epoch"] == 4
    )
    assert len(without_posix("predict", "runs/config", input=table_text()).splitlines()) == 121
    assert json.loads(without_posix("runs"))["runs"][0]["status"] == "finished"
    trials = json.loads(without_posix("sweep", "config.yaml", "--workers", "1"))["trials"]
    assert [trial["status"] for trial in trials] == ["complete"] * 2


C_LIBRARY = {"memset", "memcpy", "sin", "sinf", "cos", "cosf", "pow", "powf"}
# Of kernel32.dll, and of libSystem.
WINDOWS = {"SwitchToThread", "Sleep", "QueryPerformanceCounter", "QueryPerformanceFrequency", "__chkstk"}
MACOS = {"sched_yield", "usleep", "clock_gettime", "bzero", "__bzero", "__sincosf_stret", "__sincos_stret"}
SYSTEMS = {
    # llvmlite adds -elf on Windows.
    "windows": (Target("x86_64-pc-windows-msvc-elf", "haswell", "+avx,+avx2,+fma"), WINDOWS),
    "macos-arm": (Target("arm64-apple-darwin23.0.0", "apple-m1", ""), MACOS),
    "macos-intel": (Target("x86_64-apple-darwin23.0.0", "haswell", "+avx,+avx2,+fma"), MACOS),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_compiled_code_calls_only_what_the_system_has(system):
    target, offered = SYSTEMS[system]
    cases, called = dict(all_cases()), set()
    for case in (cases[name] for name in ("conv2d", "lstm", "column_embedding", "dropout")):
        network = network_of([node.layer for node in case.network.stack], case.network.input_shape, "float32")
        executor = Executor(2, options=Options(target, timed=True))
        objective = Objective(network, case.loss, executor, optimizer=OPTIMIZERS.read("adam"))
        function, arguments = objective.whole_steps(case.batch.at(None).map(np.float32), 1, [0.1])
        machine = machine_for(target)
        assembly = machine.emit_assembly(parse(function.program(arguments).source(), machine))
        used = set(re.findall(r"(?m)^\t(?:callq\t|bl\t|movabsq\t\$)([A-Za-z_]\w*)", assembly))
        used |= set(re.findall(r"(\w+)@GOTPAGE", assembly))
        called |= used - set(re.findall(r"(?m)^(\w+):", assembly))
    called = {name.removeprefix("_") for name in called} if "macos" in system else called
    assert len(called & offered) >= 3
    assert called <= offered | C_LIBRARY


def test_a_file_that_a_reader_has_open_is_replaced_once_that_closes_it(monkeypatch):
    in_use = PermissionError(errno.EACCES, "Access is denied")
    in_use.winerror = 5
    refusals, replace = [in_use] * 3, os.replace

    def replace_unless_open(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    files.write_text(Path("status"), "first\n")
    refusals += [in_use]
    monkeypatch.setattr(files, "CLOSED_WITHIN", -1)
    with pytest.raises(WorkError, match="cannot write status: Access is denied"):
        files.write_text(Path("status"), "second\n")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"status": b"first\n"}


def test_a_path_on_another_drive_is_stored_whole(monkeypatch):
    monkeypatch.setattr(files, "Path", PureWindowsPath)
    assert files.relative_path(PureWindowsPath(r"D:\data\x.csv"), PureWindowsPath(r"C:\runs")) == "D:/data/x.csv"


@pytest.mark.skipif(not hasattr(os, "lockf"), reason="NFS's locks are POSIX record locks")
def test_a_reader_on_nfs_tells_a_live_run_from_a_killed_one(monkeypatch):
    def flock_as_nfs_has_it(descriptor, operation):
        raise OSError(errno.EBADF, "Bad file descriptor")

    monkeypatch.setattr("fcntl.flock", flock_as_nfs_has_it)
    Path(".lock.holder").touch()
    script = "import os; lock = open('.lock', 'w'); os.lockf(lock.fileno(), os.F_LOCK, 0); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert locks.is_held(Path(".lock"))
        holder.kill()
    assert not locks.is_held(Path(".lock"))
