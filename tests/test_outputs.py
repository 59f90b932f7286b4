"""What commands write: a row for each row, in bounded memory, and never over a run or its data."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, dense, fit, fit_table, nnctl, write_h5

from nnctl import load
from nnctl.api.data import import_data, read_options
from nnctl.api.predict import save
from nnctl.errors import InputError
from nnctl.events import ignore


def test_predictions_never_replace_a_runs_files():
    run = Path(fit()["run"])
    log = (run / "metrics.jsonl").read_bytes()
    done = nnctl("predict", run, "data.h5", "-o", run / "metrics.jsonl", "--force")
    assert (done.returncode, (run / "metrics.jsonl").read_bytes()) == (2, log)
    assert "part of a run" in done.stderr
    other = Path(fit()["run"])
    Path("link.jsonl").symlink_to(other / "metrics.jsonl")
    for output in (Path("link.jsonl"), other / "environment.json", other / "status"):
        with pytest.raises(InputError, match="part of a run"):
            load(run).check_output(output, ["data.h5"], force=True)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_an_import_never_replaces_a_held_out_source(split):
    for seed, name in enumerate(["data.h5", "held.h5"]):
        x, y = blobs(seed=seed)
        write_h5(name, x=x, y=y)
    before = Path("held.h5").read_bytes()
    with pytest.raises(InputError, match="one of the inputs"):
        import_data(read_options(["data.h5"], [f"data.{split}.path=held.h5"], ignore), Path("held.h5"), force=True)
    assert Path("held.h5").read_bytes() == before


def test_the_memory_of_5000_classes_does_not_grow_with_the_rows():
    x = np.random.default_rng(0).normal(size=(5000, 2)).astype("float32")
    write_h5(x=x, y=np.arange(5000))
    run = fit(task="classification", data={"validation": 0}, layers=[dense()], train={"epochs": 0})["run"]
    model = load(run, ignore)

    def peak(rows, work):
        np.save("new.npy", x[:rows])
        tracemalloc.start()
        try:
            work()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def count_streamed_rows():
        return sum(len(block["prediction"]) for block in model.stream(["new.npy"], None, (), None))

    for work in (count_streamed_rows, lambda: model.predict("new.npy")):
        assert peak(5000, work) < 1.3 * peak(1000, work)


@pytest.mark.parametrize("blank", ["", '""', " ", "NA"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_blank_cell_of_a_single_column_gets_a_prediction(blank, line_end):
    run = fit_table({"x": ["weight"]})["run"]
    weights = [None, 1.5, None, None, *np.arange(300) / 100, None, 2.5, None]
    cells = [blank if weight is None else str(weight) for weight in weights]
    Path("new.csv").write_bytes("".join(cell + line_end for cell in ["weight", *cells]).encode())
    events = []
    model = load(run, events.append)
    save(model.stream(["new.csv"], None, (), None), Path("out.csv"), None, None)
    assert "weight (5)" in str(events)
    written = np.loadtxt("out.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    assert written == pytest.approx(model.probabilities({"weight": weights}), abs=1e-6)
