"""A new run that starts from a whole model."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, blobs, dense, fit, same_weights, table_text, write_config, write_h5
from helpers import nnctl as command

import nnctl
from nnctl.errors import InputError
from nnctl.events import ignore

EFFECTS = {"Oslo": 0, "Bern": 3, "Rome": -3, "Riga": 1, "Lima": 8, "Accra": -8}
OLD_TOWNS = ["Oslo", "Bern", "Rome", "Riga"]
EMBEDDED = ["column_embedding", *SMALL]
FAST = {"type": "adam", "lr": 0.03}


def write(path, towns, seed, rows=240, **further):
    random = np.random.default_rng(seed)
    size, town = random.normal(seed, 1, rows).round(3), random.choice(towns, rows)
    shop = random.choice(["kiosk", "mall", None, f"market {seed}"], rows)
    price = size + [EFFECTS[name] for name in town]
    Path(path).write_text(table_text({"town": town, "size": size, "shop": shop, "price": price, **further}))
    return price


def run(path, from_run=None, listener=ignore, overrides=(), data=None, **keys):
    config = write_config(data={"path": path, "y": "price", **(data or {})}, **{"optimizer": FAST, **keys})
    return nnctl.train(config, overrides, listener=listener, from_run=from_run and from_run["run"])


def predictions(result, path="new.csv"):
    return nnctl.load(result["run"], ignore).predict(path)


@pytest.fixture(autouse=True)
def _tables(_in_a_scratch_folder):
    write("old.csv", OLD_TOWNS, 0)
    write("new.csv", list(EFFECTS), 1)


@pytest.mark.parametrize(
    ("layers", "data", "members"),
    [
        (SMALL, {}, 1),
        (SMALL, {"max_categories": 3}, 1),
        (["dropout", *SMALL], {}, 2),
        (EMBEDDED, {}, 1),
        (EMBEDDED, {}, 3),
    ],
)
def test_predictions_are_at_first_unchanged(layers, data, members):
    first = run("old.csv", layers=layers, data=data, train={"ensemble": members})
    said = []
    second = run("new.csv", first, said.append, layers=layers, data=data, train={"ensemble": members, "epochs": 0})
    assert "new categories get inputs: town" in str(said)
    for path in ("old.csv", "new.csv"):
        np.testing.assert_allclose(predictions(second, path), predictions(first, path), atol=1e-5)


@pytest.mark.parametrize("layers", [SMALL, EMBEDDED])
def test_new_categories_are_told_apart_and_new_columns_are_named(layers):
    price = write("new.csv", list(EFFECTS), 1, floor=np.arange(240) % 7)
    said = []
    second = run("new.csv", run("old.csv", layers=layers), said.append, layers=layers, train={"epochs": 30})
    assert np.abs(predictions(second) - price).mean() < 1  # as one value, Lima and Accra would be off by 8
    assert "did not have are left out: 'floor'" in str(said)


@pytest.mark.parametrize("layers", [SMALL, EMBEDDED])
def test_the_stored_config_repeats_and_resumes_the_run(layers):
    first = run("old.csv", layers=layers)
    whole = run("new.csv", first, layers=layers, train={"epochs": 4})
    assert same_weights(whole, nnctl.train(Path(whole["run"], "config.yaml"), listener=ignore))
    part = run("new.csv", first, layers=layers, train={"epochs": 2})
    Path(first["checkpoint"]).unlink()
    nnctl.train(Path(part["run"], "config.yaml"), ["train.epochs=3"], part["run"], ignore, resume=True)
    nnctl.train("config.yaml", ["train.epochs=4"], part["run"], ignore, resume=True)
    assert same_weights(whole, part)


def test_the_command_keeps_classes_that_the_new_rows_lack():
    first = fit(layers=[dense(8, "sigmoid", pretrain={"epochs": 1}), "batch_norm", dense()])
    x, y = blobs(seed=1)
    write_h5(x=x[y > 0], y=y[y > 0])
    done = command("train", "config.yaml", "--from", first["run"], "--set", "train.epochs=0")
    assert done.returncode == 0, done.stderr
    ours, theirs = (nnctl.load(each["run"], ignore).probabilities(x) for each in (json.loads(done.stdout), first))
    np.testing.assert_array_equal(ours, theirs)
    write_h5(x=x, y=y + 1)
    with pytest.raises(InputError, match=r"other targets: .* has the label 3"):
        nnctl.train("config.yaml", from_run=first["run"])
    write_h5(x=x[:, :3], y=y)
    with pytest.raises(InputError, match="took rows of 4, but these are 3"):
        nnctl.train("config.yaml", from_run=first["run"])


def test_rows_that_the_source_trained_on_are_reported_where_they_flatter():
    ensemble = {"ensemble": 2}
    first = run("old.csv", train=ensemble)
    for path, flatters in (("old.csv", False), ("new.csv", False), (["old.csv", "new.csv"], True)):
        said = []
        run(path, first, said.append, train=ensemble)
        assert ("scored out of fold, which flatters" in str(said)) == flatters
    with pytest.raises(InputError, match=r"the run to start from trained on rows that are now held out for .*test"):
        run(["old.csv", "new.csv"], first, data={"test": 0.3})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": {"y": "cost"}}, "predicts 'price', not 'cost'"),
        ({"data": {"y": "size"}}, "predicts 'price', not 'size'"),
        ({"task": "classification"}, "is for regression"),
        ({"layers": [dense(9, "tanh"), dense()]}, "its units is 9, but in the run to start from it is 8"),
        ({"layers": [dense(8, "relu"), dense()]}, "its activation is relu"),
        ({"layers": EMBEDDED}, "its type is column_embedding"),
        ({"layers": [*SMALL[:1], dense(1), dense()]}, "has no layer like dense_3"),
        ({"loss": "poisson"}, "was trained with squared_error"),
    ],
)
def test_other_targets_and_layers_are_refused(keys, message):
    write("new.csv", OLD_TOWNS, 1, cost=np.arange(240) / 7)
    with pytest.raises(InputError, match=message):
        run("new.csv", run("old.csv"), **keys)
