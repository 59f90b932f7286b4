"""Full disks, stated limits, and random configs and damage."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, dense, fit, fit_table, log_of, same_weights, write_config, write_h5
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from nnctl import load
from nnctl.api.data import import_data, read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.gradcheck import gradcheck
from nnctl.api.plot import plot_models
from nnctl.api.predict import save
from nnctl.api.train import train
from nnctl.errors import InputError, NnctlError, WorkError
from nnctl.events import ignore
from nnctl.nn.activations import ACTIVATIONS
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.system import machine

X, Y = blobs()


@contextmanager
def disk_full_at(size):
    """Real failed writes: no file may grow past this size."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def everything():
    return {path: path.read_bytes() for path in Path().glob("**/*") if path.is_file()}


@pytest.mark.parametrize(("size", "file"), [(100, "config.yaml"), (900, "metrics.jsonl"), (3000, "safetensors")])
def test_a_full_disk_during_training_loses_nothing(size, file):
    whole = fit(layers=[dense(200), dense()], train={"epochs": 5})
    part = train("config.yaml", ["train.epochs=3"])
    with pytest.raises(WorkError, match=f"cannot write .*{file}.*too large"), disk_full_at(size):
        train("config.yaml", resume=True)
    assert load_checkpoint(Path(part["run"], "last.safetensors")).progress["epoch"] == 3
    assert len(log_of(part)) >= 3
    assert same_weights(whole, train("config.yaml", resume=True))


WRITERS = {
    "out.h5": lambda run, path: import_data(read_options(["data.h5"], (), ignore), path, force=True),
    "out.csv": lambda run, path: save(load(run).stream(["data.h5"], None, (), None), path, None, None),
    "out.hdf5": lambda run, path: save(load(run).stream(["data.h5"], None, (), None), path, None, None),
    "out.png": lambda run, path: plot_models([run], path, filters=""),
}


@pytest.mark.parametrize("size", [100, 1500])
@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_leaves_the_old_file(name, size):
    run = Path(fit()["run"])
    WRITERS[name](run, Path(name))
    before = everything()
    with pytest.raises(WorkError, match=r"cannot write .*too large"), disk_full_at(size):
        WRITERS[name](run, Path(name))
    assert everything() == before


def test_limits_are_named():
    with pytest.raises(InputError, match=r"needs over [\d,]+ GB, past the limit .* layer dense_2"):
        fit(layers=[dense(10**6), dense(10**7), dense()])
    with pytest.raises(InputError, match="1,001 layers, past the limit of 1,000"):
        fit(layers=["dense"] * 1001)
    with pytest.raises(InputError, match="side of at most 4,096"):
        fit(data={"image": {"size": 5000}})
    with Path("huge.safetensors").open("wb") as file:
        file.write((10**8).to_bytes(8, "little"))
        file.truncate(2 * 10**8)
    with pytest.raises(InputError, match="limit of 64,000,000 bytes"):
        evaluate(Path("huge.safetensors"))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_threads_follow_affinity_and_a_containers_quota(files, cores, monkeypatch):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    Path("cgroup").write_text("1:cpu:/\n0::/\n")
    monkeypatch.setattr(machine, "CGROUP", Path())
    monkeypatch.setattr(machine, "OWN_CGROUPS", Path("cgroup"))
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    assert machine.usable_cores() == cores
    assert f'"threads": {cores}' in Path(fit()["run"], "environment.json").read_text()


def keys(kind, **optional):
    return st.fixed_dictionaries(
        {"type": st.just(kind)}, optional={key: st.sampled_from(list(values)) for key, values in optional.items()}
    )


LEARNING = {"activation": ACTIVATIONS, "activity": [{"l1": 0.1}, {"l2": 0.1}], "frozen": [False, False, True]}
WEIGHTED = LEARNING | {"regularization": [{"l1": 0.01}, {"frobenius": 0.1}], "init": ["he_normal"]}
ANYWHERE = keys("dropout", rate=[0.1]) | keys("batch_norm", **LEARNING) | keys("gaussian_noise")
SAME = {"kernel": 3, "filters": 2, "padding": "same"}
CONVOLUTIONS = keys("conv2d", **WEIGHTED, contrast=[0.5]).map(SAME.__or__)
ON_MAPS = st.one_of(
    ANYWHERE,
    CONVOLUTIONS,
    st.builds(dict.__or__, keys("max_pool", stride=[1]) | keys("avg_pool", size=[3]), st.just({"padding": "same"})),
    keys("upsample"),
    CONVOLUTIONS.map(lambda layer: {"type": "residual", "layers": [layer]}),
)
ON_ROWS = (
    ANYWHERE
    | keys("dense", **WEIGHTED, dropconnect=[0.2]).map({"units": 5}.__or__)
    | st.just(dense(4, "sigmoid", sparsity={"target": 0.2, "weight": 1}))
)


@settings(max_examples=25)
@given(
    st.lists(ON_MAPS, max_size=3),
    st.lists(ON_ROWS, max_size=2),
    st.sampled_from(
        [
            ("classification", "cross_entropy"),
            ("classification", "binary_cross_entropy"),
            ("regression", "huber"),
            ("autoencoder", "absolute_error"),
        ]
    ),
    st.sampled_from(["sgd", "adagrad", "rmsprop", "adam", "adamw"]),
    st.integers(2, 12),
)
def test_any_valid_config_trains_and_passes_the_gradient_check(maps, rows, goal, optimizer, batch_size):
    write_h5(x=np.random.default_rng(0).normal(size=(12, 5, 4, 2)), y=np.arange(12) % 3)
    layers, (task, loss) = [*maps, *rows, dense()], goal
    result = fit(
        task=task, loss=loss, layers=layers, optimizer=optimizer, train={"epochs": 1, "batch_size": batch_size}
    )
    assert np.isfinite(result["objective"])
    assert gradcheck("config.yaml")["passed"]


def damaged(content, edits):
    for place, kind, value in edits:
        at = int(place * len(content))
        content = (
            content[:at]
            + {"change": value + content[at + len(value) :], "insert": value + content[at:], "cut": b""}[kind]
        )
    return content


BITS = st.binary(min_size=1, max_size=2) | st.sampled_from(
    [b'"', b"\n", b",", b"{", b": ", b"-", b"9e99", b"&", b"*", b"\r"]
)
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from(["change", "change", "insert", "cut"]), BITS), min_size=1, max_size=3
)


@pytest.mark.parametrize("name", ["config.yaml", "table.csv", "data.h5", "data.npz", "p/b/1.png", "best.safetensors"])
def test_any_damage_is_harmless_or_gives_a_message(name):
    fit_table(train={"epochs": 0})
    write_h5(x=X, y=Y, options={"compression": "gzip"})
    np.savez_compressed("data.npz", x=X, y=Y)
    for path in map(Path, ("p/a/1.png", "p/b/1.png")):
        path.parent.mkdir(parents=True)
        Image.linear_gradient("L").resize((9, 9)).save(path)
    Path("runs/config/1/best.safetensors").rename("best.safetensors")
    if name not in ("config.yaml", "table.csv"):
        write_config(data={"path": name.split("/")[0]}, train={"epochs": 1})
    whole, refusals = Path(name).read_bytes(), []

    @given(EDITS)
    def attempt(edits):
        Path(name).unlink()
        Path(name).write_bytes(content := damaged(whole, edits))
        try:
            evaluate(Path(name), ["table.csv"]) if name.endswith("tensors") else train("config.yaml")
        except NnctlError as error:
            refusals.append(error)
        else:
            assert not name.endswith("tensors") or content.split() == whole.split()

    attempt()
    assert refusals
