"""A table's categories and codes as indices, its numbers robustly scaled, and skewed targets on a log scale."""

import math
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import dense, descend, fit, fit_table, network_of, outputs_of, table_text, write_h5
from test_export import assert_classifies_alike, exported

from nnctl import load
from nnctl.api.evaluate import evaluate
from nnctl.api.gradcheck import gradcheck
from nnctl.api.init import init
from nnctl.api.train import train
from nnctl.data.tables import target_encoding
from nnctl.data.tables.lookups import is_code
from nnctl.data.tables.target_encoding import TargetEncoding
from nnctl.errors import InputError
from nnctl.execution import sizes
from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective
from nnctl.nn.losses import LOSSES
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.ops.arrays import Batch
from nnctl.runs.checkpoint import load_checkpoint

EMBEDDING = {"type": "column_embedding", "frequencies": 2, "number_size": 2, "category_size": 3}


def stored(result):
    return load_checkpoint(Path(result["run"], "best.safetensors"))


def shops(rows=600, seed=0):
    """`shop` is a code, `age` a quantity, and `town` a category with gaps."""
    random = np.random.default_rng(seed)
    shop, age = random.integers(100, size=rows), random.integers(20, 80, rows)
    effect = np.random.default_rng(9).normal(size=100)[shop] + (age - 50) / 20
    return {
        "shop": [None if row % 50 == 0 else 30_000_001 + each for row, each in enumerate(shop.tolist())],
        "age": age.tolist(),
        "town": random.choice(["Oslo", "Rome", ""], rows).tolist(),
        "kind": np.where(effect > 0, "high", "low").tolist(),
    }


def test_the_layer_is_its_formula():
    network = network_of([EMBEDDING | {"categories": [3, 2]}], (3,))
    p = {name.partition(".")[2]: values for name, values in network.named(network.values).items()}
    p["scale"][...] = np.arange(1, 10)
    x = np.array([[0.5, 2, 1], [-40, 7, -1]])  # the second row's indices are out of range, and so unknown
    for row, found, (first, second) in zip(x, outputs_of(network, x), [(2, 4), (0, 3)], strict=True):
        clipped = row[0] / math.sqrt(1 + (row[0] / 3) ** 2)
        waves = zip(p["frequency"].ravel(), p["phase"].ravel(), strict=True)
        cosines = [math.cos(2 * math.pi * frequency * clipped + phase) for frequency, phase in waves]
        expected = [clipped, *(p["mix"][..., 0] @ cosines), *p["table"][first], *p["table"][second]]
        assert found == pytest.approx(np.arange(1, 10) * expected)


@pytest.mark.parametrize("optimizer", ["adamw", {"type": "sgd", "momentum": 0.9, "clip_norm": 0.1}])
@pytest.mark.parametrize("category_size", [1, 20])
def test_only_the_rows_of_a_batch_move_however_it_is_run(optimizer, category_size, monkeypatch):
    layers = [EMBEDDING | {"categories": [500, 4], "category_size": category_size, "category_dropout": 0}, dense(2)]
    batches = [
        (np.array([[0.1, a, 1], [0.2, a, 2], [0.3, b, 1], [0.4, b, 1]]), np.eye(2)[[0, 1, 1, 0]])
        for a, b in [(7, 9), (9, 11)]
    ]
    tables = []
    for steps, compiled, whole_values in [
        (0, False, 10**6),
        (1, False, 10**6),
        (2, False, 10**6),
        (2, True, 10**6),
        (2, True, 1),
    ]:
        monkeypatch.setattr(sizes, "WHOLE_BATCH_VALUES", whole_values)
        network = network_of(layers, (3,))
        descend(network, "cross_entropy", optimizer, batches[:steps], compiled=compiled)
        tables.append(network.named(network.values)["column_embedding_1.table"])
    start, first, second, *others = tables
    assert np.flatnonzero((first != start).any(axis=1)).tolist() == [7, 9, 501, 502]
    assert np.flatnonzero((second != first).any(axis=1)).tolist() == [9, 11, 501, 502]
    assert all(other == pytest.approx(second, abs=1e-14) for other in others)


def test_no_kernel_goes_over_the_whole_table():
    network = network_of([EMBEDDING | {"categories": [200_000]}, dense(2)], (2,), "float32")
    objective = Objective(network, LOSSES.read("cross_entropy"), Executor(), optimizer=OPTIMIZERS.read("adamw"))
    function, arguments = objective.whole_steps(Batch(*np.zeros((2, 1, 32, 2), "float32")), 1, [0.1])
    assert max(math.prod(kernel.shape) for kernel in function.program(arguments).kernels) < 1000


def test_codes_are_told_from_quantities():
    random = np.random.default_rng(0)
    values, noise = random.integers(300, size=3000).astype(float), random.normal(size=(3000, 1))
    by_value = random.normal(size=(300, 1))[values.astype(int)]
    assert is_code(values, by_value + noise)
    assert not is_code(values, np.sin(values / 40)[:, None] + noise)
    assert not is_code(values, noise)
    assert not is_code(values + 0.5, by_value)


def test_a_table_trains_on_indices_and_exports_alike():
    Path("table.csv").write_text(table_text(shops()))
    result = fit_table(
        {"normalize": "robust"}, layers=[EMBEDDING, dense()], optimizer={"lr": 0.03}, train={"epochs": 15}
    )
    encoding = stored(result).preprocessing.encoding
    assert [encoding.schema.inputs[lookup.field].name for lookup in encoding.lookups] == ["shop", "town"]
    assert encoding.width == 5  # shop, its gap and age, and two indices
    assert result["val_accuracy"] > 0.8
    new = shops(40, seed=1)
    del new["kind"]
    new["shop"][1:3], new["town"][1:3] = [30_000_001.5, 5], ["Paris", "OSLO"]
    assert_classifies_alike(
        result, {key: np.array(cells, object if key == "town" else float) for key, cells in new.items()}, new
    )
    assert gradcheck("config.yaml")["passed"]


def pairs(rows=1500, seed=0):
    """Three columns of 40 values, of which two decide the class."""
    a, b, c = np.random.default_rng(seed).integers(40, size=(3, rows))
    is_high = np.random.default_rng(9).random((40, 5))[a, b % 5] > 0.5
    table = {name: [f"{name}{value}" for value in values] for name, values in zip("abc", (a, b, c), strict=True)}
    return table | {"kind": np.where(is_high, "high", "low").tolist()}


def test_target_encoding_is_that_of_the_other_folds_and_never_has_a_rows_own_target():
    random = np.random.default_rng(0)
    indices, targets = random.integers(32, size=(3, 400)), random.normal(size=(400, 1))
    encoding = TargetEncoding.fit([32] * 3, indices, targets)
    assert encoding.columns == [[0], [1], [2], [0, 1], [0, 2], [1, 2]]
    inputs, folds = encoding.inputs(indices), target_encoding._folds(indices)
    for row in range(20):
        expected = []
        for columns in encoding.columns:
            others = (indices[columns] == indices[columns, row, None]).all(axis=0) & (folds != folds[row])
            expected += [(targets[others] - targets.mean()).sum() / (others.sum() + 2), math.log(1 + others.sum())]
        assert inputs[row] == pytest.approx(expected, abs=2e-3)
    assert np.bincount(folds).min() > 30
    assert np.array_equal(encoding.inputs(np.array([[40], [3], [5]])), encoding.inputs(np.array([[0], [3], [5]])))
    assert TargetEncoding.fit([32, 32, 30], indices % 30, targets) is None


def test_target_encoding_exports_alike_and_knows_nothing_of_held_out_targets():
    def trained(table, **data):
        Path("table.csv").write_text(table_text(table))
        return fit_table({"test": 0.3, **data}, layers=[EMBEDDING, dense()], optimizer={"lr": 0.02})

    table, new = pairs(), pairs(50, seed=1)
    result = trained(table)
    del new["kind"]
    new["a"][0] = "unseen"
    assert_classifies_alike(result, {key: np.array(cells, object) for key, cells in new.items()}, new)
    assert stored(result).preprocessing.encoding.target_encoding.width == 12
    assert stored(trained(table, split="tail")).preprocessing.encoding.target_encoding is None

    noise = trained(table | {"kind": np.random.default_rng(2).choice(["high", "low"], 1500).tolist()})
    assert evaluate(Path(noise["run"]))["auc"] == pytest.approx(0.5, abs=0.08)
    assert evaluate(Path(noise["run"]), split="validation")["auc"] == pytest.approx(0.5, abs=0.15)


def test_values_with_a_handful_of_rows_are_learned_in_a_few_epochs():
    random = np.random.default_rng(0)
    shop, effects = random.integers(2000, size=10_000), random.normal(size=2000)
    table = {"shop": [f"s{each}" for each in shop], "x": random.random(len(shop)), "y": effects[shop].round(3)}
    Path("table.csv").write_text(table_text(table))
    config = yaml.safe_load(init(["table.csv"], ["y"]))
    assert train(config, ["train.epochs=3", "train.ensemble=2", "train.compile=false"])["val_r2"] > 0.7


def test_robust_scaling_takes_the_median_and_the_quartiles():
    x = np.array([[*range(8), 1000], [0] * 8 + [6]], float).T
    write_h5(x=x, y=np.arange(9) % 2)
    scaling = stored(fit(data={"normalize": "robust", "validation": 0})).preprocessing.inputs
    assert (scaling.offset, scaling.factor) == ([4, 0], pytest.approx([1 / 4, 1 / x[:, 1].std()]))


def test_poisson_predicts_the_mean_in_the_targets_units():
    x = np.repeat([[0.0], [1.0]], 4, axis=0).astype("float32")
    write_h5(x=x, y=np.array([0, 10, 20, 370.0, 1000, 2000, 3000, 94_000]))
    keys = {"task": "regression", "loss": "poisson", "data": {"validation": 0}, "layers": [dense()]}
    result = fit(**keys, optimizer="lbfgs", train={"epochs": 50, "dtype": "float64"})
    assert load(result["run"]).predict(x[3:5]) == pytest.approx([100, 25_000], rel=1e-5)
    assert exported(result, {"x": x[3:5]})["prediction"] == pytest.approx([100, 25_000], rel=1e-5)
    write_h5(x=x, y=np.arange(8.0) - 1.5)
    with pytest.raises(InputError, match="its targets run from -"):
        fit(**keys)


def test_an_autoencoder_takes_no_embedding():
    with pytest.raises(InputError, match="must see its inputs as they are"):
        fit_table({"y": None}, task="autoencoder", layers=[EMBEDDING, dense()])


def test_init_writes_an_ensemble_whose_schedule_runs_to_its_end():
    table = shops(300)
    table["price"] = (1000 * np.exp(np.array(table["age"]) / 12 + np.equal(table.pop("kind"), "high"))).round().tolist()
    Path("table.csv").write_text(table_text(table))
    config = yaml.safe_load(init(["table.csv"], ["price"]))
    assert (config["layers"][0], config["loss"], config["data"]["normalize"]) == (
        "column_embedding",
        "poisson",
        "robust",
    )
    result = train(config)
    assert result["val_r2"] > 0.7
    assert result["last"]["epoch"] == config["train"]["epochs"]
    assert result["last"]["lr"] < 1e-5

    Path("few.csv").write_text(table_text({name: cells[:20] for name, cells in table.items()}))
    assert "ensemble" not in yaml.safe_load(init(["few.csv"], ["price"]))["train"]
