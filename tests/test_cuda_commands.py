"""Whole commands with the device cuda, on a stand-in for the card, against the same commands on the CPU."""

import importlib.util
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from cuda_stand_in import StandIn
from helpers import ROOT, blobs, dense, fit, fit_table, log_of, nnctl, same_weights, write_config, write_h5
from test_mpi import CASES, CONVOLUTION, IMAGES, LABELS, MPIEXEC, SPARSE
from test_resume import RANDOM, assert_same_run, stopped_at

import nnctl as library
from nnctl.api.evaluate import evaluate
from nnctl.api.gradcheck import gradcheck
from nnctl.api.train import train
from nnctl.cli import evaluate as eval_command
from nnctl.cli import predict as predict_command
from nnctl.compiler.cuda.driver import out_of_memory
from nnctl.errors import InputError, WorkError
from nnctl.events import CheckpointDue, EpochEnded, Notice
from nnctl.execution import sizes
from nnctl.inspection.test_cases import all_cases
from nnctl.runs.checkpoint import load_checkpoint

ON_CUDA = ["train.device=cuda"]
EXACT = {"dtype": "float64", "batch_size": 13}
BYTES = (255 * IMAGES).astype(np.uint8)
AUGMENTED = {"layers": [CONVOLUTION, dense()], "data": {"augment": {"shift": 2, "flip": True}, "normalize": "standard"}}


SEQUENCE_LAYERS = [{"type": "attention", "heads": 2, "units": 4}, "batch_norm", {"type": "gru", "units": 3}, "dense"]


def assert_alike(one, other):
    assert same_weights(one, other, tolerance=1e-9)
    for ours, theirs in zip(log_of(one), log_of(other), strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, abs=1e-9)


@pytest.mark.parametrize(
    ("x", "keys", "settings"),
    [
        *(pytest.param(IMAGES, keys, {}, id=name) for name, keys in CASES.items()),
        pytest.param(BYTES, AUGMENTED, {}, id="augmented_bytes"),
        pytest.param(BYTES, AUGMENTED, {"memory": "3KB"}, id="streamed"),
        pytest.param(IMAGES, {}, {"ensemble": 3}, id="ensemble"),
        pytest.param(BYTES, AUGMENTED, {"ensemble": 2}, id="ensemble_of_convolutions"),
        pytest.param(IMAGES[..., 0], {"layers": SEQUENCE_LAYERS}, {"ensemble": 2}, id="ensemble_of_sequences"),
        pytest.param(IMAGES.astype("float16"), {"layers": [SPARSE, dense()]}, {"batch_size": "full"}, id="full_batch"),
    ],
)
def test_training_agrees_with_the_cpu(x, keys, settings, cards):
    write_h5(x=x, y=LABELS)
    assert_alike(fit(**keys, train=EXACT | settings), train("config.yaml", ON_CUDA))
    assert sum(card.replays for card in cards) > 3


def test_an_ensembles_members_share_each_product(cards, monkeypatch):
    stacks, gemm = [], StandIn.gemm
    monkeypatch.setattr(StandIn, "gemm", lambda self, call: stacks.append(call.stack) or gemm(self, call))
    layers = [{"type": "column_embedding", "number_size": 0}, dense(8, "tanh"), {"type": "dropout"}, dense()]
    assert_alike(fit_table(layers=layers, train=EXACT | {"ensemble": 3}), train("config.yaml", ON_CUDA))
    assert stacks.count(3) == 2 * 6  # the step's six products, each tried once and then captured


def test_micro_batches_of_a_table_agree_with_the_cpu(cards, monkeypatch):
    monkeypatch.setattr(sizes, "WHOLE_BATCH_VALUES", 100)
    assert_alike(fit_table(train=EXACT), train("config.yaml", ON_CUDA))


@pytest.mark.parametrize("fits", [True, False])
def test_rows_go_to_the_card_once_if_they_fit(fits, cards, monkeypatch):
    x = np.random.default_rng(0).integers(256, size=(2000, 1000), dtype=np.uint8)
    write_h5(x=x, y=np.arange(len(x)) % 2)
    monkeypatch.setattr(StandIn, "total_bytes", x.nbytes * 3 if fits else x.nbytes * 3 // 2)
    on_cpu = fit(layers=[dense()], data={"validation": 0}, train={"dtype": "float64", "batch_size": 20})
    assert_alike(on_cpu, train("config.yaml", ON_CUDA))
    card = cards[-1]
    assert round(card.uploaded / x.nbytes) == (1 if fits else 3)
    assert (len(card.graphs), card.replays) == (1, 300)
    assert card.waits <= 3 * 4  # in each epoch: for the losses, the weights, and Adam's two moments


@pytest.mark.parametrize("memory", ["auto", "1KB"])
def test_a_stopped_run_resumes_exactly(memory, cards):
    whole = fit(**RANDOM, train={"device": "cuda", "memory": memory, "checkpoint_every": 4})
    stopped_at(CheckpointDue, 2)
    assert_same_run(whole, train("runs/config/2/config.yaml", resume=True))


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_goes_on_on_the_other_device(devices, cards):
    whole, said = fit(layers=RANDOM["layers"], train=EXACT), []
    train("config.yaml", [f"train.device={devices[0]}", "train.epochs=1"])
    assert_alike(whole, train("config.yaml", [f"train.device={devices[1]}"], listener=said.append, resume=True))
    assert any("another device" in each.text for each in said if isinstance(each, Notice))


def test_a_run_from_a_gpu_predicts_on_the_cpu_unless_asked(cards):
    checkpoint, x = Path(fit(train=EXACT | {"device": "cuda", "tf32": True})["checkpoint"]), blobs()[0]
    assert cards[-1].tf32
    cards.clear()
    scores, model = evaluate(checkpoint, layers=True), library.load(checkpoint)
    expected = model.probabilities(x), model.features(x, "dense_1")
    assert not cards

    with pytest.warns(library.NnctlWarning, match="not yet run on a real GPU"):
        model = library.load(checkpoint, device="cuda")
    np.testing.assert_allclose(model.probabilities(x), expected[0], atol=1e-12)
    np.testing.assert_allclose(model.features(x[:1], "dense_1"), expected[1][:1], atol=1e-12)

    def printed_on_cuda(command, *arguments):
        cards.clear()
        done = CliRunner().invoke(command.command, [str(checkpoint), *arguments, "--device", "cuda"])
        assert cards[-1].replays
        assert "not yet run on a real GPU" in done.stderr
        return (
            [json.loads(line) for line in done.stdout.splitlines()] if "jsonl" in arguments else json.loads(done.stdout)
        )

    found = printed_on_cuda(eval_command, "--layers")
    assert found["loss"] == pytest.approx(scores["loss"], abs=1e-12)
    assert found["layers"]["dense_1"] == pytest.approx(scores["layers"]["dense_1"], abs=1e-12)
    rows = printed_on_cuda(predict_command, "data.h5", "--format", "jsonl")
    assert [row["p_0"] for row in rows] == pytest.approx(expected[0][:, 0], abs=1e-6)


def test_gradcheck_checks_the_cards_code(cards, monkeypatch):
    write_h5(x=IMAGES, y=LABELS)
    config = write_config(layers=CASES["batch_norm"]["layers"], train={"device": "cuda"})
    assert gradcheck(config)["passed"]
    right = StandIn.gemm
    monkeypatch.setattr(StandIn, "gemm", lambda self, call: right(self, call._replace(k=call.k - 1)))
    assert not gradcheck(config)["passed"]


@pytest.mark.parametrize("case", ["batch_norm", "lbfgs"])
def test_each_rank_takes_its_own_card(case):
    ranks = 3 if case == "batch_norm" else 2  # of which one has no rows in the last batch
    write_h5(x=IMAGES, y=LABELS)
    keys = CASES[case] if case == "batch_norm" else {"layers": [SPARSE, dense()], "optimizer": "lbfgs"}
    alone = fit(**keys, train=EXACT)
    command = [MPIEXEC, "-n", str(ranks), sys.executable, ROOT / "tests/cuda_stand_in.py", "train", "config.yaml"]
    done = subprocess.run([*command, "--set", *ON_CUDA], stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert_alike(alone, json.loads(done.stdout))
    assert sorted(map(str, Path().glob("card_*"))) == [f"card_{rank}" for rank in range(ranks)]


def test_when_the_cards_memory_runs_out_the_last_checkpoint_stays(cards):
    def listener(event):
        def fail():
            raise out_of_memory()

        if isinstance(event, EpochEnded) and event.record["epoch"] == 2:
            cards[-1].replay = lambda graph, times: fail()

    whole = fit(train={"device": "cuda"})
    with pytest.raises(WorkError, match=r"GPU is out of memory; lower train.batch_size.*\n.*checkpoints are kept"):
        train("config.yaml", listener=listener)
    assert load_checkpoint(Path("runs/config/2/last.safetensors")).progress["epoch"] == 2
    assert_same_run(whole, train("config.yaml", resume=True))


def test_without_a_gpu_the_command_says_so_before_it_reads_data(monkeypatch):
    pytest.importorskip("cupy", reason="CuPy is installed on Linux only")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("data.h5").write_text("not HDF5")
    done = nnctl("train", write_config(train={"device": "cuda"}))
    assert done.returncode == 2
    assert "NVIDIA" in done.stderr
    assert "or use the device cpu" in done.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("version", "status", "kind", "message"),
    [
        (0, 35, InputError, "this machine has no driver"),
        (12040, 35, InputError, "driver is for CUDA 12.4.*580 or later"),
        (13000, 100, InputError, "finds no GPU"),
        (13000, 2, WorkError, "GPU is out of memory"),
        (13000, 46, WorkError, "the GPU failed: cudaErrorDevicesUnavailable"),
    ],
)
def test_what_the_driver_reports_gets_a_clear_error(version, status, kind, message, monkeypatch):
    runtime = pytest.importorskip("cupy", reason="CuPy is installed on Linux only").cuda.runtime
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: version)
    monkeypatch.setattr(runtime, "getDeviceCount", lambda: runtime.check_status(status))
    with pytest.raises(kind, match=message):
        fit(train={"device": "cuda"})


def test_a_missing_extra_and_impossible_settings_are_refused(monkeypatch):
    with pytest.raises(InputError, match="a GPU runs only compiled code"):
        fit(train={"device": "cuda", "compile": False})
    with pytest.raises(InputError, match="no device 'gpu'; did you mean 'cuda'"):
        library.load("runs/config", device="gpu")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "cupy" else find_spec(name))
    with pytest.raises(InputError, match=r'pip install ".\[cuda\]"'):
        fit(train={"device": "cuda"})


def test_the_checks_of_make_test_gpu_pass_and_can_fail(cards, monkeypatch):
    script = runpy.run_path(ROOT / "benchmarks/gpu.py")
    assert [result.passed for result in script["training_checks"]("tabular", "tabular", [])] == [True, True]
    cases = list(all_cases())[:2]
    monkeypatch.setattr("nnctl.api.gradcheck.all_cases", lambda: cases)
    assert [(result.subject, result.passed) for result in script["gradient_checks"]()] == [
        (name, True) for name, _ in cases
    ]
    right = StandIn.gemm
    monkeypatch.setattr(StandIn, "gemm", lambda self, call: right(self, call._replace(k=call.k - 1)))
    assert not next(script["training_checks"]("tabular", "tabular", [])).passed
