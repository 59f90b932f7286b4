"""The types that data frames and SciPy bring."""

import signal
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from helpers import SMALL, blobs, fit_table, nnctl
from scipy.sparse import csr_array

from nnctl import NnctlError, NnctlWarning, load, train
from nnctl.events import EpochEnded, Notice

X, Y = blobs()
CONFIG = {"layers": SMALL, "train": {"epochs": 2}}


def probabilities(x, new=None):
    return load(train(CONFIG, data=(x, Y))["checkpoint"]).probabilities(x if new is None else new)


def test_the_categories_of_polars_and_of_cut_are_their_text():
    bins = pd.cut(pd.Series(X[:, 0]), 3)
    text = pl.DataFrame({"bin": bins.astype(str).tolist()})
    expected = probabilities(text)
    text.cast(pl.Categorical).write_ipc("bins.arrow")
    assert probabilities(pd.DataFrame({"bin": bins}), "bins.arrow") == pytest.approx(expected)
    assert probabilities(text.cast(pl.Categorical).lazy()) == pytest.approx(expected)
    assert probabilities(text.cast(pl.Enum(text["bin"].unique()))) == pytest.approx(expected)


def test_a_duration_is_its_seconds_in_any_unit():
    seconds = (X[:, 0] * 1000).round().astype(int)
    waits = pd.DataFrame({"wait": seconds.astype("m8[s]")})
    waits.astype("m8[ns]").to_parquet("waits.parquet")
    assert probabilities(waits, "waits.parquet") == pytest.approx(probabilities(pd.DataFrame({"wait": seconds})))


def test_targets_whose_index_is_in_another_order_get_a_warning():
    with pytest.warns(NnctlWarning, match="paired by position"):
        train(CONFIG, data=(pd.DataFrame(X), pd.Series(Y)[::-1]))


def test_a_lone_quote_is_refused():
    Path("new.csv").write_text('"')
    assert nnctl("predict", fit_table()["run"], "new.csv").returncode == 2


def test_a_sparse_matrix_is_its_dense_rows():
    assert probabilities(csr_array(X)) == pytest.approx(probabilities(X))


def test_a_warning_does_not_run_on_from_the_progress_bar(capsys):
    def say(event):
        if isinstance(event, Notice):
            print("notice", file=sys.stderr)

    train(CONFIG, listener=say, data=(pd.DataFrame(X).where(X < 1), Y), progress=True)
    assert "notice" in capsys.readouterr().err.splitlines()


def test_a_stopped_run_says_how_to_go_on_from_python():
    def interrupt(event):
        if isinstance(event, EpochEnded):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(NnctlError, match="with out='run' and resume=True"):
        train(CONFIG, out="run", listener=interrupt, data=(X, Y))
    assert train(CONFIG, out="run", data=(X, Y), resume=True)["last"]["epoch"] == 2
