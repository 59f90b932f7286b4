from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, dense, fit, same_weights, write_h5
from hypothesis import given
from hypothesis import strategies as st

from nnctl.api.evaluate import evaluate
from nnctl.data.batches import Batches
from nnctl.data.readers.hdf5 import Hdf5File
from nnctl.data.rows import Rows
from nnctl.encoders.array import ArrayEncoder
from nnctl.heads.autoencoder import Autoencoder

RAW = ArrayEncoder(shape=(2,)), Autoencoder(shape=(2,))


def numbered_rows(count, chunk, name):
    options = {"chunks": (min(chunk, count), 1), "compression": "gzip"} if chunk else {}
    path = write_h5(name, {"x": np.arange(count, dtype="float32").repeat(2).reshape(-1, 2)}, options)
    return Hdf5File(Path(path)).column("x")


def order_of(batches, epoch):
    return [x[:, 0].astype(int).tolist() for x, *_ in batches.epoch(epoch)]


@given(
    st.integers(2, 700),
    st.sampled_from([0, 3, 200]),
    st.integers(1, 50),
    st.sampled_from([1, 900, 9000, None]),
    st.booleans(),
)
def test_every_row_comes_once_an_epoch_with_its_target(count, chunk, batch_rows, memory, shuffle):
    x = numbered_rows(count, chunk, f"{len(list(Path().iterdir()))}.h5")
    keep = np.arange(count) % 7 != 3
    rows = Rows(x if memory else x[:], -x[:], keep, memory or 10**9)
    seen = []
    for inputs, targets, *_ in Batches(rows, *RAW, batch_rows, "float32", 0 if shuffle else None).epoch(1):
        assert (inputs == -targets).all()
        assert len(inputs) == min(batch_rows, keep.sum() - len(seen))
        seen += inputs[:, 0].tolist()
    assert (sorted(seen) if shuffle else seen) == np.flatnonzero(keep).tolist()


@pytest.mark.parametrize("chunk", [0, 10, 5000])
def test_streamed_batches_span_the_file_and_differ_by_epoch(chunk):
    batches = Batches(Rows(numbered_rows(20_000, chunk, "x.h5"), None, None, 60_000), *RAW, 200, "float32", 0)
    first = order_of(batches, 1)
    assert batches.shuffle_buffer.spools == (chunk == 5000)
    assert all(len(np.unique(np.floor_divide(batch, 2000))) == 10 for batch in first)
    assert first == order_of(batches, 1) != order_of(batches, 2)


def test_a_sorted_compressed_file_streams_to_the_accuracy_it_has_in_memory():
    x, y = blobs(20_000, classes=10, features=3)
    write_h5(x=x, y=y, options={"chunks": (50, 3), "compression": "gzip"})
    held, streamed = (
        evaluate(Path(fit(layers=[dense(32, "relu"), dense()], train={"memory": memory, "batch_size": 32})["run"]))
        for memory in ("auto", "60KB")
    )
    assert held["accuracy"] > 0.8
    assert streamed["accuracy"] == pytest.approx(held["accuracy"], abs=0.01)


def test_full_batch_descent_does_not_depend_on_memory():
    write_h5(x=blobs(5000)[0])
    keys = {"task": "autoencoder", "layers": [dense(3, "sigmoid", sparsity={"target": 0.1, "weight": 1}), dense()]}
    held, streamed = (fit(**keys, train={"batch_size": "full", "memory": memory}) for memory in ("auto", "10KB"))
    assert held["last"]["step"] == 3
    assert same_weights(held, streamed)
