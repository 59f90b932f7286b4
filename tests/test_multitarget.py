"""Several targets of mixed kinds, each with a head of its own."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import dense, fit_table, log_of, same_weights, table_text
from helpers import nnctl as command
from sklearn import metrics

import nnctl
from nnctl.api.evaluate import evaluate
from nnctl.api.gradcheck import gradcheck
from nnctl.api.init import init
from nnctl.api.runs import list_runs
from nnctl.errors import InputError
from nnctl.events import ignore
from nnctl.export.model import as_onnx
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import load_checkpoint

A, B, NOISE = np.random.default_rng(0).normal(size=(3, 300)).round(3)
PRICE = 1000 + 100 * A + 5 * NOISE
COLOUR = np.array(["red", "green", "blue"])[np.digitize(B, [-0.5, 0.5])]
SOLD = np.where(A + B > 0.5, "yes", "no")
CARS = {"a": A, "b": B, "price": PRICE, "colour": COLOUR, "sold": SOLD, "new": np.where(A > 0, "yes", "no")}
TARGETS = ["price", "colour", "sold"]
OWN_LOSSES = {
    "price": "poisson",
    "colour": {"type": "cross_entropy", "class_weights": "balanced"},
    "sold": "binary_cross_entropy",
}
LOSSES = [None, {"type": "per_target", "losses": OWN_LOSSES}]


@pytest.fixture(autouse=True)
def _table(_in_a_scratch_folder):
    Path("table.csv").write_text(table_text(CARS))


def fit(y=TARGETS, data=None, **keys):
    return fit_table({"x": ["a", "b"], "y": y, **(data or {})}, **{"optimizer": {"type": "adam", "lr": 0.03}, **keys})


def test_scores_and_baselines_are_those_of_each_targets_predictions():
    result = fit(train={"epochs": 20}, data={"validation": 0.2})
    model = nnctl.load(result["run"])
    held = model.columns(split="validation", interval=0.8)
    trained_on = model.columns(split="train")["actual_price"]
    price, colour, sold = (held[f"actual_{name}"] for name in TARGETS)
    classes = ["blue", "green", "red"]
    loss = np.mean(((held["prediction_price"] - price) / trained_on.std()) ** 2) / 2
    loss += metrics.log_loss(colour, np.stack([held[f"p_colour_{name}"] for name in classes], axis=1))
    loss += metrics.log_loss(sold, held["p_sold_yes"])
    expected = {
        "loss": loss,
        "rmse_price": metrics.root_mean_squared_error(price, held["prediction_price"]),
        "f1_colour": metrics.f1_score(colour, held["prediction_colour"], average="macro"),
        "brier_sold": metrics.brier_score_loss(sold == "yes", held["p_sold_yes"]),
    }
    scores = evaluate(Path(result["run"]))
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert scores["baseline"]["rmse_price"] == pytest.approx(np.sqrt(np.mean((price - trained_on.mean()) ** 2)))
    assert (
        scores["targets"]["colour"]["confusion"] == metrics.confusion_matrix(colour, held["prediction_colour"]).tolist()
    )
    assert result["val_rmse_price"] < 25
    assert min(result["val_accuracy_colour"], result["val_accuracy_sold"]) > 0.9
    assert 0.7 < np.mean((held["lower_price"] <= price) & (price <= held["upper_price"])) < 0.95
    assert model.predict({"a": [2.0], "b": [2.0]}, threshold=0.3)[0, 1:].tolist() == ["blue", "yes"]


def test_one_targets_score_can_pick_the_best_epoch():
    result = fit(train={"monitor": "val_rmse_price", "epochs": 12})
    assert result["val_rmse_price"] == min(record["val_rmse_price"] for record in log_of(result))
    with pytest.raises(InputError, match=r"there is no val_rmse_colour .* val_accuracy_colour"):
        fit(train={"monitor": "val_rmse_colour"})


def test_another_file_may_meet_the_classes_in_another_order():
    run = Path(fit()["run"])
    Path("reversed.csv").write_text(table_text({name: values[::-1] for name, values in CARS.items()}))
    one, other = (evaluate(run, [path]) for path in ("table.csv", "reversed.csv"))
    assert one["targets"]["colour"] == other["targets"]["colour"]


@pytest.mark.parametrize("loss", LOSSES)
def test_onnx_and_the_gradient_check_agree(loss):
    result = fit(loss=loss, train={"ensemble": 2, "threshold": "f1"})
    assert gradcheck("config.yaml")["passed"]
    checkpoint = load_checkpoint(Path(result["checkpoint"]))
    model = Model.restore(checkpoint)
    assert model.stored_preprocessing() == checkpoint.preprocessing
    session = onnxruntime.InferenceSession(as_onnx(model).SerializeToString())
    values = session.run(None, {"a": A.astype("float32"), "b": B.astype("float32")})
    theirs = {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}
    ours = nnctl.load(result["run"]).columns("table.csv")
    np.testing.assert_allclose(theirs["prediction_price"], ours["prediction_price"], rtol=1e-5)
    np.testing.assert_allclose(theirs["probabilities_colour"][:, 2], ours["p_colour_red"], atol=1e-5)
    assert theirs["prediction_sold"].tolist() == ours["prediction_sold"].tolist()


@pytest.mark.usefixtures("_all_is_compiled")
@pytest.mark.parametrize("loss", LOSSES)
def test_compiled_training_matches_numpy(loss):
    plain, compiled = (
        fit(loss=loss, train={"compile": each, "dtype": "float64", "threads": 2}) for each in (False, True)
    )
    assert same_weights(plain, compiled, 1e-8)
    assert compiled["val_rmse_price"] == pytest.approx(plain["val_rmse_price"])


@pytest.mark.parametrize("loss", LOSSES)
def test_a_run_resumes_and_can_be_started_from(loss):
    whole, part = (fit(loss=loss, train={"epochs": epochs}) for epochs in (3, 1))
    best, worst = list_runs(Path("runs"), "val_rmse_price")["runs"]
    assert best["val_rmse_price"] < worst["val_rmse_price"]
    nnctl.train(Path(part["run"], "config.yaml"), ["train.epochs=3"], part["run"], ignore, resume=True)
    assert same_weights(whole, part)
    further = nnctl.train("config.yaml", ["train.epochs=0"], from_run=whole["run"])
    assert further["val_loss"] == pytest.approx(whole["val_loss"])


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (TARGETS, "multitarget"),
        (["price", "sold"], "multitarget"),
        (["colour", "sold"], "multitarget"),
        (["sold", "new"], "multilabel"),
        (["price", "b"], "regression"),
    ],
)
def test_init_tells_the_task(y, task):
    assert f"task: {task}\n" in init(["table.csv"], y)


def test_the_commands_take_what_init_writes():
    Path("cars.yaml").write_text(init(["table.csv"], TARGETS))
    run = nnctl.train("cars.yaml", ["train.epochs=2"], listener=ignore)["run"]
    header = command("predict", run, "table.csv").stdout.splitlines()[0]
    assert (
        header == "prediction_price,prediction_colour,p_colour_blue,p_colour_green,p_colour_red,"
        "prediction_sold,p_sold_no,p_sold_yes"
    )
    assert command("report", run, "-o", "report.html").returncode == 0
    assert "predicted colour" in Path("report.html").read_text()


def test_labels_that_could_share_a_head_get_their_own_when_asked():
    run = fit(["sold", "new"], task="multitarget", train={"epochs": 10})["run"]
    assert nnctl.load(run).predict({"a": [-1.0], "b": [3.0]}).tolist() == [[1, 0]]


def test_each_target_that_loses_to_its_baseline_is_named():
    run, said = fit(layers=[dense(init="zeros")], train={"epochs": 0})["run"], []
    evaluate(Path(run), split="train", listener=said.append)
    assert "its accuracy_colour is" in str(said)
    assert "its accuracy_sold is" in str(said)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "regression"}, "column 'colour' holds categories; set `task: multitarget`"),
        ({"task": "classification"}, "set `task: multitarget`"),
        ({"task": "multitarget", "y": "price"}, "list them in data.y"),
        ({"task": "regression", "y": "price", "loss": "per_target"}, "use squared_error"),
        ({"loss": "huber"}, "each target has a loss of its own"),
        ({"loss": {"type": "per_target", "losses": {"prise": "huber"}}}, "did you mean 'price'"),
        (
            {"loss": {"type": "per_target", "losses": {"price": "cross_entropy"}}},
            "for the target 'price', cross_entropy",
        ),
        ({"layers": [dense(activation="softmax")]}, "remove the last layer's softmax"),
        ({"layers": [dense(3)]}, "it has 3 outputs, but each row has 6 values"),
        ({"data": {"classes": ["red"]}}, "picks rows by one target"),
        ({"y": ["price", "colour"], "train": {"threshold": 0.3}}, "no target has two"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        fit(**keys)
