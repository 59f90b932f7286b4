import codecs
from pathlib import Path

import jsonschema
import pytest
from helpers import ROOT

from nnctl.config.document import Document, to_yaml
from nnctl.config.loading import load_config, portable
from nnctl.config.schema import config_schema
from nnctl.errors import InputError

BASE = "data: {path: data.h5}\nlayers:\n  - {type: dense, units: 4, activation: relu}\n  - {type: dense}\n"


def load(text=BASE, *overrides):
    Path("c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("c.yaml", overrides)[0]


def refusal(text, *overrides):
    with pytest.raises(InputError) as caught:
        load(text, *overrides)
    return str(caught.value)


def test_scientific_notation_is_a_number():
    assert load(BASE + "optimizer: {type: sgd, lr: 1e-3}").optimizer.lr == 0.001
    changed = load(BASE, "optimizer.type=sgd", "optimizer.lr=1e-5", "train.epochs=1e2")
    assert (changed.optimizer.lr, changed.train.epochs) == (1e-5, 100)


@pytest.mark.parametrize("name", ["no", "off", "010", "1e3x", "2020", "12:30"])
def test_names_stay_text_and_survive_saving(name):
    experiment = load(BASE + f"loss: {{type: cross_entropy, class_weights: {{{name}: 1e-7}}}}", f"data.y={name}")
    assert experiment.data.y == name
    assert experiment.loss.class_weights == {name: 1e-7}
    assert load(to_yaml(portable(experiment, Path()))).model_dump() == experiment.model_dump()


def test_a_repeated_key_names_both_lines_but_a_merge_may_be_overridden():
    assert refusal(BASE + "seed: 1\nseed: 2") == "c.yaml:6: 'seed' is given twice; it is also on line 5"
    layers = load(
        "data: {path: d}\nlayers:\n- &a {type: dense, units: 4, activation: tanh}\n- {units: 2, <<: *a}"
    ).layers
    assert (layers[1].units, layers[1].activation.type) == (2, "tanh")


def test_all_errors_come_at_once_with_line_and_nearest_name():
    text = """\
data: {path: d.h5, normalise: none}
layers:
  - type: desne
  - type: dense
    activation: sigmiod
    sparsity: {targit: 0.1, weight: 1}
optimizer: {type: adam, learning_rat: 0.1}
"""
    assert refusal(text, "train.epoch=3").splitlines() == [
        "c.yaml:1: data.normalise: unknown key 'normalise'; did you mean 'normalize'?",
        "c.yaml:3: layers.0.type: unknown name 'desne'; did you mean 'dense'?",
        "c.yaml:5: layers.1.activation: unknown name 'sigmiod'; did you mean 'sigmoid'?",
        "c.yaml:6: layers.1.sparsity.target: this key is required",
        "c.yaml:6: layers.1.sparsity.targit: unknown key 'targit'; did you mean 'target'?",
        "c.yaml:7: optimizer.learning_rat: unknown key 'learning_rat'; did you mean 'lr'?",
        "--set train.epoch=3: train.epoch: unknown key 'epoch'; did you mean 'epochs'?",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        BASE.replace("relu", "ReLU").replace("dense", "Dense"),
        codecs.BOM_UTF8 + BASE.encode(),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n"),
        BASE + "train: {shuffle: yes, threads: Auto}",
    ],
)
def test_other_spellings_equal_the_clean_form(saved):
    assert load(saved).model_dump() == load().model_dump()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["layers.0.units=true"], "expected a valid integer; found True"),
        (["layers.0.units=0"], "greater than or equal to 1"),
        (["layers.0.sparsity={target: 0.1, weight: 1}"], "sparsity needs activations inside (0, 1), which relu"),
        (["layers.7.units=1"], "layers has entries 0 to 1, not 7"),
        (["optimizer=adamw", "layers.1.regularization.l2=0.1"], "adamw and l2 would both decay"),
        (["optimizer={type: sgd, nesterov: true}"], "nesterov needs a momentum"),
        (["train.memory=500"], "a size such as 500MB"),
        (["train.batch_size=all"], "a whole number from 1, or full"),
        (["data.validation=0.5", "data.test=0.5"], "leave no rows"),
        (["data.validation=20"], "less than 1"),
        (["schedule={type: step, every: {steps: 1, epochs: 1}}"], "either steps or epochs"),
        (["seed"], "expected KEY=VALUE"),
        (["seed=[1"], "not valid YAML"),
    ],
)
def test_bad_values(overrides, message):
    assert message in refusal(BASE, *overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a config"),
        (b"\x89HDF\r\n", "not YAML text"),
        ("data:\n\tpath: x", "c.yaml:2: not valid YAML"),
        ("seed: !!python/object/apply:os.getcwd x", "cannot read"),
        ("a: &a [*a]", "limit of 50 levels"),
        ("a: " + "[" * 5000 + "]" * 5000, "limit of 50 levels"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)), "aliases"),
        ("a: [" + "1," * 400_000, "limit of 25,000 values"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
    ],
    ids=range(9),
)
def test_bad_files(text, message):
    assert message in refusal(text)


def test_set_reaches_into_shorthand_and_defaults():
    assert load(BASE + "optimizer: sgd", "optimizer.lr=0.5").optimizer.model_dump()["type"] == "sgd"
    assert load(BASE, "optimizer.lr=0.5").optimizer.type == "adam"
    assert load(BASE, "train.early_stopping.patience=2").train.early_stopping.patience == 2


def test_paths_start_from_the_config_but_those_in_set_from_the_working_folder():
    Path("sub").mkdir()
    Path("sub/c.yaml").write_text(BASE)
    data = load_config("sub/c.yaml", ["data.test.path=other.h5"])[0].data
    assert (data.path, data.test.path) == ("sub/data.h5", "other.h5")


def test_the_schema_accepts_shipped_configs_and_refuses_typos():
    validator = jsonschema.Draft202012Validator(config_schema())
    validator.check_schema(validator.schema)
    for path in (ROOT / "configs").glob("**/*.yaml"):
        validator.validate(Document(path.read_bytes(), path.name).values)
    for wrong in (BASE.replace("units", "unit"), BASE.replace("relu", "rellu"), BASE.replace("units: 4", "units: 0")):
        assert not validator.is_valid(Document(wrong.encode(), "c").values)
