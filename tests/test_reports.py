"""Curves, the table of runs, TensorBoard and the HTML page."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, blobs, dense, fit, log_of, nnctl, write_h5
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nnctl.api.init import init
from nnctl.api.report import report
from nnctl.api.runs import list_runs
from nnctl.api.train import train
from nnctl.errors import WorkError
from nnctl.events import EpochEnded

X, Y = blobs()
HOSTILE = "<script>document.title='run'</script>"


def test_curves_in_the_terminal_and_in_files_while_a_line_is_half_written():
    result = fit(regularization={"l2": 0.1})
    with Path(result["run"], "metrics.jsonl").open("a") as log:
        log.write('{"epoch": 4, "lo')
    drawn = nnctl("plot", "runs/config").stdout
    assert all(
        text in drawn
        for text in ("val_loss", "weight_penalty", "learning rate", f"{result['last']['weight_penalty']:.4g}┤")
    )
    assert re.search("[\u2801-\u28ff]{5}", drawn)
    nnctl("plot", result["run"], fit()["run"], "-o", "curves.svg")
    assert "runs/config/2 val_loss" in Path("curves.svg").read_text()


def test_runs_are_listed_with_their_status_and_best_scores():
    slow, quick = fit(), fit(optimizer={"lr": 0.1})
    with pytest.raises(WorkError):
        fit(layers=[dense()], loss="squared_error", optimizer={"type": "sgd", "lr": 1e9})
    Path(slow["run"], "status").unlink()
    seen = []
    train(
        "config.yaml",
        ["optimizer.lr=0"],
        listener=lambda event: isinstance(event, EpochEnded) and seen.append(list_runs(Path("runs"))),
    )
    assert [run["status"] for run in seen[0]["runs"]] == ["killed", "finished", "failed", "running"]
    ranked = list_runs(Path("runs"), "val_loss")["runs"]
    assert (ranked[0]["run"], ranked[0]["val_loss"]) == (quick["run"], min(line["val_loss"] for line in log_of(quick)))
    assert ranked[-1]["status"] == "failed"
    assert "finished" in nnctl("runs", "--format", "table").stdout


def test_tensorboard_reads_each_logged_value_once_after_a_resume():
    fit(train={"tensorboard": True})
    result = train("config.yaml", ["train.epochs=5"], resume=True)
    events = EventAccumulator(f"{result['run']}/tensorboard").Reload()
    for name in ("loss", "val_accuracy", "lr"):
        assert [each.step for each in events.Scalars(name)] == [1, 2, 3, 4, 5]
        assert [each.value for each in events.Scalars(name)] == pytest.approx([line[name] for line in log_of(result)])


@pytest.mark.parametrize(
    ("config", "captions"),
    [
        ("digits_cnn", ["confusion matrix", "filters of conv2d_1", "feature maps of batch_norm_2", "gradient norm"]),
        ("curve", ["predicted against true values", "the fitted curve", "The worst mistakes"]),
        ("sparse_autoencoder", ["terms of the objective", "its reconstruction", "mean activations of code"]),
    ],
)
def test_what_a_report_shows(config, captions):
    report([Path(train(ROOT / f"configs/{config}.yaml", ["train.epochs=2"])["run"])], Path("r.html"))
    page = Path("r.html").read_text()
    assert all(caption in page for caption in captions)
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_a_report_compares_runs_even_without_their_data():
    runs = [Path(fit(seed=seed)["run"]) for seed in (3, 4)]
    Path("data.h5").unlink()
    report(runs, Path("r.html"))
    assert "<td>seed</td><td>3</td><td>4</td>" in Path("r.html").read_text()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_labels_stay_text_in_a_browser():
    write_h5(x=X, y=np.array([HOSTILE.encode(), b"<img src=x>", b"$a^"])[Y])
    report([Path(fit(layers=[dense(4, name="</svg><b>"), dense()])["run"])], Path("r.html"))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
    command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0), Path("r.html").absolute().as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert f"<th>{html.escape(HOSTILE, quote=False)}</th>" in page
    assert "<title>runs/config/1</title>" in page
    assert not re.search(r'<script|<img src="x"|</svg><b>', page)


def test_editors_and_shells_are_told_what_to_complete():
    schema = re.match(r"# yaml-language-server: \$schema=file://(.*)", init([write_h5(x=X, y=Y)]))[1]
    assert '"layers"' in Path(schema).read_text()
    assert "_NNCTL_COMPLETE=zsh_complete" in nnctl("completion", "zsh").stdout
    asked = {"_NNCTL_COMPLETE": "bash_complete", "COMP_WORDS": "nnctl train --re", "COMP_CWORD": "2"}
    assert nnctl(env=os.environ | asked).stdout == "plain,--resume\n"
