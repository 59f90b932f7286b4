"""No held-out row reaches training, pretraining or a source run, under whatever path."""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dense, write_config, write_h5
from PIL import Image

from nnctl.api.data import read_options
from nnctl.api.evaluate import evaluate
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.config.loading import load_config
from nnctl.data import scanning
from nnctl.data.hashing import hash_rows
from nnctl.data.sources import open_splits
from nnctl.errors import InputError
from nnctl.events import Notice, Status, ignore
from nnctl.runs.checkpoint import load_checkpoint
from nnctl.training.pretraining.stages import plan_stages
from nnctl.training.setup.assembly import set_up

BRIEF = {"epochs": 1, "batch_size": 256}


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)).round(4), columns=list("abcd"))
    return frame.assign(town=random.choice(["Oslo", "Rome", "Bern"], rows), label=random.choice(["no", "yes"], rows))


def save(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


def config(path, data=None, **keys):
    return write_config(data={"path": path, "y": "label", **(data or {})}, train=BRIEF, **keys)


def run_of(*arguments, **keys):
    return Path(train(config(*arguments, **keys), listener=ignore)["run"])


def splits_of(path):
    """The rows that reach the network in each split, and what was said."""
    said = []
    _, dataset = set_up(load_config(path)[0], said.append)
    rows = {name: [tuple(row) for x, _ in split.blocks() for row in x] for name, split in dataset.splits.items()}
    return rows, [event for event in said if isinstance(event, Notice)]


def warnings_in(said):
    return [event.text for event in said if isinstance(event, Notice) and not isinstance(event, Status)]


def test_a_hash_depends_on_the_values_alone():
    values = np.random.default_rng(0).integers(0, 3, (5000, 9))
    hashes = hash_rows(values)
    for dtype in ("uint8", "float32", ">f8"):
        assert (hash_rows(values.astype(dtype)[::-1].reshape(-1, 3, 3)) == hashes[::-1]).all()
    assert len(set(hashes.tolist())) == len(set(map(tuple, values)))
    assert hash_rows(np.array([[-0.0]])) == hash_rows(np.array([[0]]))


def test_an_edited_group_is_changed_data():
    frame = table(200).assign(patient=[f"p{row // 10}" for row in range(200)])
    save(all=frame)
    run = run_of("all.csv", {"split": {"group": "patient"}, "test": 0.3})
    frame.loc[0, "patient"] = "p7"
    save(all=frame)
    with pytest.raises(InputError, match="changed"):
        evaluate(run)
    with pytest.raises(InputError, match="data has changed"):
        train("config.yaml", ["train.epochs=2"], resume=True)


@pytest.mark.parametrize("edit", [lambda rows: rows[::-1], lambda rows: rows.replace({"no": "nay"})])
def test_another_order_or_other_labels_are_changed_data(edit):
    save(all=table(100))
    run = run_of("all.csv", {"split": "tail"})
    save(all=edit(table(100)))
    with pytest.raises(InputError):
        evaluate(run)


@pytest.mark.parametrize("split", ["validation", "test"])
@pytest.mark.parametrize("rows", [300, 12])
def test_training_rows_in_another_order_and_format_are_no_held_out_source(split, rows):
    save(train=table(300))
    copy = table(300).sample(rows, random_state=0).astype({"a": "float32"})
    copy[copy.columns[::-1]].to_parquet("copy.parquet", index=False)
    with pytest.raises(InputError, match=f"data.{split}: {rows} of the {rows} rows .* also training rows"):
        run_of("train.csv", {split: {"path": "copy.parquet"}})


def test_a_training_file_that_holds_each_row_twice_hides_no_copy():
    save(train=pd.concat([table(200)] * 2), test=table(200)[:50], other=table(50, 1), same=table(50, 1)[::-1])
    with pytest.raises(InputError, match="50 of the 50 rows"):
        run_of("train.csv", {"test": {"path": "test.csv"}})
    with pytest.raises(InputError, match="also validation rows"):
        run_of("train.csv", {"test": {"path": "other.csv"}, "validation": {"path": "same.csv"}})


@pytest.mark.parametrize("sampled", [1 << 19, 200])
def test_a_lesser_share_of_copies_leaves_training(sampled, monkeypatch):
    monkeypatch.setattr(scanning, "SAMPLED_ROWS", sampled)
    save(train=table(1000), held=pd.concat([table(1000)[:60], table(140, 1)]))
    rows, said = splits_of(config("train.csv", {"validation": {"path": "held.csv"}}))
    assert (len(rows["train"]), len(rows["validation"])) == (940, 200)
    assert not set(rows["train"]) & set(rows["validation"])
    assert "60 of the 200 rows" in warnings_in(said)[0]
    assert evaluate(Path(train("config.yaml")["run"]), split="train")["rows"] == 940


def test_the_odd_duplicate_is_counted():
    save(train=table(400), held=pd.concat([table(400)[:2], table(198, 1)]))
    rows, said = splits_of(config("train.csv", {"validation": {"path": "held.csv"}}))
    assert len(rows["train"]) == 400
    assert any("2 of the 200 rows" in event.text for event in said)


@pytest.mark.parametrize(("levels", "columns"), [(2, 2), (3, 4), (4, 4), (3, 6), (2, 12), (10, 3), (40, 2)])
def test_tables_of_few_distinct_rows_are_split_as_they_are(levels, columns):
    values = np.random.default_rng(levels).integers(0, levels, (1500, columns))
    frame = pd.DataFrame(values).add_prefix("q").assign(label=values.sum(axis=1) % 2)
    save(train=frame[:1000], test=frame[1000:], copy=frame[:1000][::-1])
    rows, said = splits_of(config("train.csv", {"test": {"path": "test.csv"}}))
    assert (len(rows["train"]), len(rows["validation"]), warnings_in(said)) == (900, 100, [])
    with pytest.raises(InputError, match="also training rows"):
        run_of("train.csv", {"test": {"path": "copy.csv"}})


def test_a_replicated_design_and_rare_categories_are_no_copies():
    grid = pd.DataFrame(itertools.product(range(4), repeat=3), columns=list("abc")).eval("label = (a + b) % 2")
    save(train=pd.concat([grid] * 8), test=grid)
    assert evaluate(run_of("train.csv", {"test": {"path": "test.csv"}}))["rows"] == 64
    shops = table(300).assign(town=[f"shop {row}" for row in range(300)])
    save(train=shops, test=shops.assign(town=[f"stall {row}" for row in range(300)]))
    data = {"test": {"path": "test.csv"}, "columns": {"town": "category"}, "max_categories": 2}
    assert evaluate(run_of("train.csv", data))["rows"] == 300


@pytest.mark.parametrize("split", ["stratified", "tail"])
@pytest.mark.parametrize("copied", [lambda rows: rows, lambda rows: rows.sample(300, replace=True, random_state=0)])
def test_a_drawn_share_has_no_copy_in_training(split, copied):
    save(a=table(400), b=copied(table(400)))
    rows, said = splits_of(config(["a.csv", "b.csv"], {"validation": 0.2, "split": split}))
    assert not set(rows["train"]) & set(rows["validation"])
    assert len(set(rows["train"] + rows["validation"])) == 400
    assert "copies" in warnings_in(said)[0]
    assert evaluate(Path(train("config.yaml")["run"]))["rows"] == len(rows["validation"])


def test_eval_says_how_many_rows_were_trained_on():
    save(train=table(300), mixed=pd.concat([table(300)[:70], table(30, 1)]), new=table(100, 2))
    run = run_of("train.csv", {"validation": 0})
    said = []
    evaluate(run, ["new.csv"], listener=said.append)
    assert "trained on" not in " ".join(warnings_in(said))
    said.clear()
    assert evaluate(run, ["mixed.csv"], listener=said.append)["rows"] == 100
    assert "trained on 70 of the 100 rows" in warnings_in(said)[0]


def pretrained_from(run):
    return [dense(8, "tanh", init={"checkpoint": str(run)}), dense()]


def test_a_source_run_may_not_have_learned_the_test_rows_nor_may_its_own_source():
    save(train=table(300), test=table(100, 1), more=table(200, 2), new=table(100, 3))
    source = run_of(["train.csv", "test.csv"], {"validation": 0})
    between = run_of("more.csv", layers=pretrained_from(source))
    train("config.yaml", ["train.epochs=2"], resume=True)
    for run in (source, between / "last.safetensors"):
        with pytest.raises(InputError, match=r"held out for .*test .*100 of the 100 rows for test"):
            run_of("train.csv", {"test": {"path": "test.csv"}}, layers=pretrained_from(run))
    assert evaluate(run_of("train.csv", {"test": {"path": "new.csv"}}, layers=pretrained_from(source)))["rows"] == 100


def test_repeated_measurements_do_not_bar_a_source_run_with_the_same_split():
    again = table(400)[:150].assign(label=np.arange(150) / 7)
    save(all=pd.concat([table(400).assign(label=np.arange(400) / 11 + 50), again]))
    source = run_of("all.csv", {"test": 0.3})
    _, said = splits_of(config("all.csv", {"test": 0.3}, layers=pretrained_from(source)))
    assert not warnings_in(said)


def test_a_run_of_format_1_keeps_joining_its_folder():
    write_files({"train.csv": 100, "test.csv": 30})
    options = replace(read_options(["data"], (), ignore, y="label"), version=1)
    by_split, _ = open_splits(options, with_targets=True)
    assert {name: samples.x.shape[0] for name, samples in by_split.items()} == {"train": 130}


def test_a_checkpoint_knows_a_large_set_by_a_small_sample():
    x = np.random.default_rng(0).normal(size=(60_000, 4))
    write_h5(x=x, y=x[:, 0])
    source = Path(train(write_config(train=BRIEF))["checkpoint"])
    assert source.stat().st_size < 117_000  # 7,000 are for the intervals
    write_h5(arrays={"test/x": x[:300], "test/y": x[:300, 0]}, x=x[:500] + 1, y=x[:500, 0])
    with pytest.raises(InputError, match=r"about \d+ of the 300 rows for test"):
        train(write_config(layers=pretrained_from(source)))


def test_a_source_runs_pretraining_counts():
    save(train=table(200), test=table(100, 1))
    pretrained = dense(8, "tanh", pretrain={"data": {"path": "test.csv"}, "epochs": 1})
    source = run_of("train.csv", layers=[pretrained, dense()])
    assert len(load_checkpoint(source / "best.safetensors").seen.unsupervised.hashes) == 100
    _, said = splits_of(config("train.csv", {"test": {"path": "test.csv"}}, layers=pretrained_from(source)))
    assert "100 of the 100 rows for test" in warnings_in(said)[0]


@pytest.mark.parametrize(("path", "count"), [(["photos", "extra"], 30 + 5), ("photos/cat", 15), ("copy", 30)])
def test_pretraining_sees_no_held_out_image(path, count):
    random = np.random.default_rng(0)
    for folder, images in {"photos/cat": 20, "photos/dog": 20, "extra": 5}.items():
        Path(folder).mkdir(parents=True)
        for index in range(images):
            Image.fromarray(random.integers(0, 256, (6, 6), np.uint8)).save(f"{folder}/{index}.png")
    shutil.copytree("photos", "copy")
    layers = [dense(4, "sigmoid", pretrain={"data": {"path": path}}), dense()]
    model, dataset = set_up(
        load_config(write_config(data={"path": "photos", "validation": 0.25}, layers=layers))[0], ignore
    )
    seen, held_out = (
        {image.tobytes() for x, _ in rows.blocks() for image in x}
        for rows in (plan_stages(model, dataset, ignore, 0)[0]._rows, dataset.splits["validation"])
    )
    assert (len(seen), seen & held_out) == (count, set())


def write_files(files):
    for seed, (name, rows) in enumerate(files.items()):
        path, frame = Path("data", name), table(rows, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        x, y = frame[list("abcd")].to_numpy(), (frame.label == "yes").to_numpy(int)
        if ".csv" in path.suffixes:
            frame.to_csv(path, index=False)
        elif path.suffix == ".parquet":
            frame.to_parquet(path)
        elif path.suffix == ".npz":
            np.savez(path, **{f"x_{path.stem}": x, f"y_{path.stem}": y})
        elif path.suffix == ".npy":
            np.save(path, x)
            np.save(path.with_name("y.npy"), y)
        else:
            write_h5(path, {"data": x, "label": y})


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("data", {"train.csv": 100, "val.csv": 20, "test.csv": 30, "sample_submission.csv": 7}),
        ("data/*.csv", {"mnist_train.csv": 100, "mnist_dev.csv": 20, "mnist_test.csv": 30}),
        ("data", {"train-0.parquet": 60, "train-1.parquet": 40, "valid-0.parquet": 20, "test-0.parquet": 30}),
        ("data", {"train/a.csv": 50, "train/b.csv": 50, "validation/a.csv": 20, "test/a.csv": 30}),
        ("data/*/*.csv", {"train/a.csv": 100, "validation/a.csv": 20, "test/a.csv": 30}),
        ("data/**", {"train/a.csv": 100, "validation/a.csv": 20, "test/a.csv": 30}),
        ("data", {"train.csv": 100, "train.csv.gz": 100, "val.csv": 20, "test.csv.gz": 30}),
        ("data", {"train.h5": 100, "val.h5": 20, "test.h5": 30}),
        ("data", {"train.npz": 100, "val.npz": 20, "test.npz": 30}),
        ("data", {"train/x.npy": 100, "val/x.npy": 20, "test/x.npy": 30}),
    ],
)
def test_files_named_for_splits_are_splits(path, files):
    write_files(files)
    Path("config.yaml").write_text(init([path]))
    run = Path(train("config.yaml", ["train.epochs=1"])["run"])
    train(run / "config.yaml", ["train.epochs=2"], run, resume=True)
    assert [evaluate(run, split=split)["rows"] for split in ("train", "validation", None)] == [100, 20, 30]
    assert [evaluate(run, [path], split)["rows"] for split in ("train", "validation", None)] == [100, 20, 30]


@pytest.mark.parametrize("unlabelled", [lambda rows: rows.drop(columns="label"), lambda rows: rows.assign(label=None)])
def test_a_test_file_without_targets_awaits_predictions(unlabelled):
    write_files({"train.csv": 100, "sample_submission.csv": 7})
    unlabelled(table(30, 5)).to_csv("data/test.csv", index=False)
    said = []
    result = evaluate(Path(train(config("data"), listener=said.append)["run"]))
    assert (result["split"], result["rows"]) == ("validation", 10)
    texts = " ".join(event.text for event in said if isinstance(event, Notice))
    assert "sample_submission.csv" in texts
    assert "test.csv has no targets" in texts


def test_a_list_joins_whatever_its_files_are_named():
    write_files({"train.csv": 100, "test.csv": 30})
    assert evaluate(run_of(["data/train.csv", "data/test.csv"], {"validation": 0}))["rows"] == 130
