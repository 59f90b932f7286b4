"""Labels in a table beside the images."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from helpers import dense, same_weights, table_text, write_config
from image_helpers import BACKBONE, fit_backbone, photographs, write_photographs, write_weights
from PIL import Image

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.explain import explain
from nnctl.api.export import export
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.config.loading import load_config
from nnctl.data.tables.image_encoding import DecodedImages, ImageEncoding
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.training.setup.assembly import set_up

IMAGES, COLOURS = photographs(48)
SIZES = np.random.default_rng(0).normal(size=48).round(2)
CONVOLUTIONS = [{"type": "conv2d", "filters": 4, "kernel": 3, "activation": "tanh"}, "global_avg_pool"]
QUICKLY = {"optimizer": {"type": "adam", "lr": 0.05}, "train": {"epochs": 25}}


def write_table(path="set/labels.csv", **columns):
    files = [str(file.relative_to("set")) for file in write_photographs("set/photos", count=48)]
    table = {"file": files, "colour": COLOURS.tolist()} | columns
    Path(path).write_text(table_text(table))
    return table


def config(y="colour", layers=CONVOLUTIONS, data=None, **keys):
    data = {"path": "set/labels.csv", "y": y, "columns": {"file": "image"}, "validation": 0.25, **(data or {})}
    return write_config(data=data, layers=[*layers, dense()], **QUICKLY | keys)


def exported(result, feed):
    export(Path(result["run"]), Path("model.onnx"))
    feed = {name: np.asarray(values, "float32") for name, values in feed.items()}
    return onnxruntime.InferenceSession("model.onnx").run(["probabilities"], feed)[0]


def test_a_model_of_images_alone_takes_tables_files_and_arrays():
    table = write_table()
    result = train(config(data={"augment": {"flip": True, "rotate": 5}}))
    assert result["val_accuracy"] == 1
    model, files = load(result["run"]), [f"set/{file}" for file in table["file"]]
    expected = exported(result, {"file": IMAGES})
    for rows in ("set/labels.csv", {"file": files}, files, IMAGES):
        assert model.probabilities(rows) == pytest.approx(expected, abs=1e-5)
    for data in ("set/labels.csv", "set/photos"):
        assert evaluate(Path(result["run"]), [data])["accuracy"] == 1


def test_other_columns_join_the_features_of_the_image():
    both = [f"{colour} {'large' if size > 0 else 'small'}" for colour, size in zip(COLOURS, SIZES, strict=True)]
    sizes = SIZES + np.sign(SIZES)
    write_table(colour=both, size=(1000 + 50 * sizes).tolist(), unused=(np.arange(48) % 5).tolist())
    result = train(config(data={"augment": {"shift": 1, "cutout": 0.2}}))
    assert result["val_accuracy"] == 1
    feed = {"file": IMAGES, "size": 1000 + 50 * sizes, "unused": np.arange(48) % 5}
    assert load(result["run"]).probabilities("set/labels.csv") == pytest.approx(exported(result, feed), abs=1e-4)
    assert list(explain(Path(result["run"]))["importance"])[-1] == "unused"


def test_a_backbone_finds_the_column_and_learns_several_labels():
    write_weights()
    write_table(
        colour=(COLOURS == "red").astype(int).tolist(), large=(SIZES > 0).astype(int).tolist(), size=SIZES.tolist()
    )
    result = fit_backbone(data={"path": "set/labels.csv", "y": ["colour", "large"]}, **QUICKLY)
    model = load(result["run"])
    assert model.task == "multilabel"
    assert (model.predict("set/labels.csv")[:, 0] == (COLOURS == "red")).all()
    assert model.features("set/labels.csv", "resnet18").shape == (48, 512)
    assert evaluate(Path(result["run"]))["loss"] == pytest.approx(result["val_loss"], rel=1e-3)
    assert BACKBONE["weights"] in Path(result["run"], "config.yaml").read_text()


def test_each_row_gets_its_own_image_though_files_repeat():
    files = write_photographs(count=48)
    images = DecodedImages(ImageEncoding([12, 10], "rgb", 8, None), len(files), ignore)
    for rows in ([3, 1, 3], [1], [7, 3, 5], [5, 1, 7]):
        assert (images([str(files[row]) for row in rows]) == IMAGES[rows].reshape(len(rows), -1)).all()


def test_a_streamed_run_resumes_after_its_folder_has_moved():
    write_table(size=SIZES.tolist())
    whole = train(config(train={"epochs": 4, "memory": "40kB"}))
    train("config.yaml", ["train.epochs=2"], out="halves")
    shutil.move("set", "moved")
    assert same_weights(whole, train("config.yaml", ["data.path=moved/labels.csv"], out="halves", resume=True))


@pytest.mark.parametrize("spell", [lambda path: path.name, lambda path: f" {path.parent.name}\\{path.name}"])
def test_init_finds_the_column_and_its_folder(spell):
    files = write_photographs("set/photos", count=48)
    Path("set/train").mkdir()
    files = [file.rename(Path("set/train", file.name)) for file in files]
    shutil.copytree("set/train", "set/test")
    Path("set/train.csv").write_text(table_text({"breed": COLOURS.tolist(), "picture": list(map(spell, files))}))
    text = init(["set/train.csv"])
    assert yaml.safe_load(text)["data"].items() >= {"y": "breed", "columns": {"picture": "image"}}.items()
    assert train(yaml.safe_load(text))["val_accuracy"] == 1


def test_names_of_files_that_are_not_there_are_no_images():
    write_table(size=SIZES.tolist())
    shutil.rmtree("set/photos")
    assert "columns" not in yaml.safe_load(init(["set/labels.csv"], ["colour"]))["data"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (Path.unlink, "names 'photos/red/30.png', but there is no such file"),
        (lambda file: file.write_bytes(b"<html>"), "30.png is damaged"),
        (lambda file: file.write_bytes(file.read_bytes()[:100]), "30.png is damaged"),
    ],
)
def test_a_missing_or_broken_image_is_named_with_its_row(damage, problem):
    write_table()
    model = load(train(config(train={"epochs": 1}))["run"])
    damage(Path("set/photos/red/30.png"))
    for attempt in (lambda: train("config.yaml"), lambda: model.predict("set/labels.csv")):
        with pytest.raises(InputError, match=f"line 32.*{problem}"):
            attempt()


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"data": {"columns": {"file": "image", "note": "text"}}}, "set 'note' to `ignore`"),
        ({"data": {"columns": {"note": "image"}}}, "line 2.*column 'note' is empty"),
        ({"layers": ["column_embedding"]}, "begin with a backbone or with convolutions"),
        ({"data": {"shape": [12, 10, 3]}}, "bring their own shape"),
    ],
)
def test_what_cannot_work_is_refused(keys, problem):
    write_table(note=[None, *["a"] * 47])
    with pytest.raises(InputError, match=problem):
        train(config(**keys))


def write_competition(table="train.csv", train="train"):
    """Ids without suffixes, which test/ has too for other images."""
    Path("set", train).mkdir(parents=True)
    Path("set/test").mkdir()
    for index, image in enumerate(IMAGES):
        Image.fromarray(image).save(f"set/{train}/{index}.{'PNG' if index % 3 else 'png'}")
        Image.fromarray(image[..., ::-1]).save(f"set/test/{index}.png")
    Path("set", table).write_text(table_text({"id": list(range(48)), "colour": COLOURS.tolist()}))
    return f"set/{table}"


@pytest.mark.parametrize(("table", "folder"), [("trainLabels.csv", "train"), ("train_v2.csv", "train-jpg/train-jpg")])
def test_ids_stand_for_the_images_of_those_names(table, folder):
    written = yaml.safe_load(init([write_competition(table, folder)]))
    assert written["data"]["columns"] == {"id": "image"}
    model = load(train(config(data=written["data"]))["run"])
    assert (model.predict(IMAGES) == COLOURS).all()
    Path("set/test.csv").write_text("id\n0\n1\n")
    assert model.predict("set/test.csv").tolist() == ["blue", "red"]


@pytest.mark.parametrize(("folder", "found"), [("train", True), ("photos", True), ("unrelated", False)])
def test_among_many_folders_only_the_likely_ones_are_searched(folder, found):
    path = write_competition(train=folder)
    shutil.rmtree("set/test")
    for number in range(30):
        Path(f"set/project{number}").mkdir()
    assert yaml.safe_load(init([path]))["data"].get("columns") == ({"id": "image"} if found else None)


def test_a_missing_training_image_does_not_turn_a_table_to_the_test_images():
    path = write_competition()
    Path("set/train/3.png").unlink()
    with pytest.raises(InputError, match=r"line 5.*names '3', but there is no such file in .*train"):
        train(config(data={"path": path, "columns": {"id": "image"}}))


def test_other_numbers_are_no_ids_of_images():
    write_competition()
    Path("set/people.csv").write_text(table_text({"age": list(range(48))[::-1], "colour": COLOURS.tolist()}))
    assert "columns" not in yaml.safe_load(init(["set/people.csv"]))["data"]


def test_rows_that_share_an_image_stay_in_one_split():
    table = write_table()
    Path("set/labels.csv").write_text(
        table_text({key: 3 * cells for key, cells in table.items()} | {"day": [1, 5, 7] * 16 + [2] * 48 + [3] * 48})
    )
    splits = set_up(load_config(config())[0], ignore)[1].splits
    training, validation = ({*splits[name].numbers() % 48} for name in ("train", "validation"))
    assert (len(training), len(validation), training & validation) == (36, 12, set())


def test_pixels_beside_other_columns_are_not_held_as_floats():
    write_table(size=SIZES.tolist())
    large = config(data={"image": {"size": [224, 224]}})  # 58 MB as float64, and 7 MB as they wait in a file
    assert not set_up(load_config(large)[0], ignore)[1].splits["train"].in_memory
