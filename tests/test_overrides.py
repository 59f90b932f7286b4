"""Values in `--set` that YAML would not take by themselves, and configs that were pasted from elsewhere."""

import json
from pathlib import Path

import pytest
from helpers import nnctl, write_config

from nnctl.config.document import Document
from nnctl.config.loading import load_config
from nnctl.errors import InputError


def test_the_manuals_decimal_comma_settles_a_table():
    Path("t.csv").write_text("size;kind\n1,500;a\n2,250;b\n3,125;a\n")
    done = nnctl("data", "info", "t.csv", "--set", "data.csv.decimal=,")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["columns"][0]["max"] == 3.125


@pytest.mark.parametrize(("text", "delimiter"), [*((each, each) for each in ",;|:#* \t"), ("tab", "\t"), ("','", ",")])
def test_any_delimiter_can_be_set(text, delimiter):
    assert load_config(write_config(), [f"data.csv.delimiter={text}"])[0].data.csv.delimiter == delimiter


def test_a_key_of_a_layer_that_is_only_named():
    config = write_config(layers=["dropout", "dense"])
    layer = load_config(config, ["layers.0.rate=0.2"])[0].model_dump()["layers"][0]
    assert (layer["type"], layer["rate"]) == ("dropout", 0.2)


def test_a_no_break_space_is_named():
    with pytest.raises(InputError, match=r"c\.yaml:2: not valid YAML.*no-break spaces"):
        Document("task:\u00a0regression\nseed: 3\n".encode(), "c.yaml")
