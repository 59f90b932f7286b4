"""Text as tokens, and the layers that look them up."""

import re
from itertools import combinations

import numpy as np
import pytest
from helpers import dense, descend, fit, network_of, outputs_of, write_h5
from hypothesis import given
from hypothesis import strategies as st
from test_export import assert_classifies_alike

from nnctl import load, train
from nnctl.api.gradcheck import gradcheck
from nnctl.data.tables.text_encoding import UNKNOWN, TextEncoding
from nnctl.data.tables.tokens import Words
from nnctl.errors import InputError


def encoding_of(cells, ngrams=None, most_with_rare=10_000):
    return TextEncoding(ngrams).grown([cells], most_with_rare=most_with_rare).with_usual_length([cells])


def plain_bag(text):
    words = re.findall(r"[a-z]+|\S", text.lower())
    padded = [f" {word} " for word in words if len(word) > 1]
    return {
        *(("word", word) for word in words),
        *((distance, *pair) for distance in (1, 2) for pair in zip(words, words[distance:], strict=False)),
        *(("ngram", word[start : start + n]) for word in padded for n in (3, 4) for start in range(len(word) - n + 1)),
    }


@given(st.lists(st.text("abA ,中\n", max_size=12), min_size=1, max_size=5))
def test_bags_share_the_tokens_that_a_plain_loop_finds(cells):
    bags = [set(row) - {0} for row in encoding_of(cells, [3, 4]).inputs([cells]).tolist()]
    expected = list(map(plain_bag, cells))
    assert list(map(len, bags)) == list(map(len, expected))
    assert [len(a & b) for a, b in combinations(bags, 2)] == [len(a & b) for a, b in combinations(expected, 2)]


def test_a_words_bucket_is_part_of_the_format():
    def mixed(bits):
        bits = (bits ^ bits >> 16) * 0x85EBCA6B % 2**32
        bits = (bits ^ bits >> 13) * 0xC2B2AE35 % 2**32
        return bits ^ bits >> 16

    total = sum(mixed((ord(letter) + place * 0x9E3779B1) % 2**32) for place, letter in enumerate("card"))
    assert Words(["Card"]).sequence().buckets.tolist() == [mixed(total % 2**32) >> 10]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't STOP!", ["don", "'", "t", "stop", "!"]),
        ("我的卡lost了", ["我", "的", "卡", "lost", "了"]),
        ("Ｃａｆｅ\u0301\u00a0Straße", ["café", "strasse"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("ดีมาก", ["ด", "ี", "ม", "า", "ก"]),
        ("ok👍👍", ["ok", "👍", "👍"]),
        ("\0 \t", []),
    ],
)
def test_words_in_any_script(text, words):
    one_by_one = Words(words).sequence()
    assert one_by_one.rows.tolist() == list(range(len(words)))
    assert Words([text]).sequence().buckets.tolist() == one_by_one.buckets.tolist()


def test_a_sequence_keeps_its_order_and_marks_rare_and_new_words():
    encoding = encoding_of(["a b c", "b a"], most_with_rare=0)
    [a, b], *_ = rows = encoding.inputs([["a b", "b c new a", "", "a " * 100]])[:, :2].tolist()
    assert {a, b} == {2, 3}
    assert rows[1:] == [[b, UNKNOWN], [UNKNOWN, 0], [a, a]]


def test_a_rows_tokens_owe_nothing_to_other_rows():
    cells = [f"row {number} " + "word " * (number % 7) ** 5 for number in range(300)]
    encoding = encoding_of(cells, [3])
    assert encoding.inputs([cells])[250:].tolist() == [encoding.inputs([[cell]])[0].tolist() for cell in cells[250:]]


def test_a_bag_that_is_too_full_keeps_its_words_and_a_bounded_vocabulary_the_commonest():
    words = ["alpha", "beta", "gamma"]
    encoding = TextEncoding([3], length=3).grown([[" ".join(words)] * 2])
    assert set(encoding.inputs([[" ".join(words)]])[0]) == set(encoding.inputs([words])[:, 0])
    bounded = TextEncoding([], length=1).grown([["a"] * 2 + ["b"] * 4 + ["c"] * 3], most=4)
    assert (bounded.inputs([["a", "b", "c"]])[:, 0] > 0).tolist() == [False, True, True]


def test_each_column_of_a_bag_has_its_own_tokens():
    texts = [["good", "bad"] * 2, ["bad", "good"] * 2]
    first, second, *_ = TextEncoding([], length=2).grown(texts).inputs(texts).tolist()
    assert len({*first, *second} - {0}) == 4


@pytest.mark.parametrize("compiled", [False, True])
def test_the_layers_are_their_formulas(compiled):
    x = np.array([[0.5, 2, 2, 1, 0], [-1, 9, 0, 0, 0]])  # one other input, and an index past the table
    keys = {"vocabulary": 3, "size": 2, "length": 4}
    bag, sequence = (network_of([{"type": name, **keys}], (5,)) for name in ("embedding_bag", "embedding"))
    for network in (bag, sequence):
        network.parameters[0].of(network.values)[...] = [[7, 7], [1, 2], [3, 5]]
    assert outputs_of(bag, x, compiled) == pytest.approx(np.array([[0.5, 7 / 3**0.5, 12 / 3**0.5], [-1, 0, 0]]))
    steps = [[[3, 5, 0.5], [3, 5, 0.5], [1, 2, 0.5], [0, 0, 0]], [[0, 0, -1], *[[0, 0, 0]] * 3]]
    assert outputs_of(sequence, x, compiled).tolist() == steps


@pytest.mark.parametrize(
    "after",
    [[{"type": "lstm", "units": 3, "bidirectional": True}], [{"type": "attention", "heads": 2}, "global_avg_pool"]],
)
def test_padding_changes_no_output(after):
    layers = [{"type": "embedding", "vocabulary": 6, "size": 4}, *after]
    short, long = (outputs_of(network_of(layers, (n,)), np.array([[5, 2, 3, 0, 0, 0]])[:, :n], False) for n in (3, 6))
    assert short == pytest.approx(long, abs=1e-12)


@pytest.mark.usefixtures("_all_is_compiled", "cards")
@pytest.mark.parametrize("vocabulary", [6, 200])
def test_repeated_indices_add_up_alike_everywhere(vocabulary):
    random = np.random.default_rng(0)
    batches = [(random.integers(6, size=(8, 5)), random.normal(size=(8, 3))) for _ in range(3)]
    results = []
    for options in ({"compiled": False}, {"threads": 2}, {"device": "cuda"}):
        network = network_of([{"type": "embedding_bag", "vocabulary": vocabulary, "size": 3}], (5,))
        descend(network, "squared_error", {"type": "adam", "lr": 0.01}, batches, **options)
        results.append(network.values)
    assert results[1:] == [pytest.approx(results[0], abs=1e-9)] * 2


def whole_numbers():
    """Each row begins with 9, and its class is whether 2 follows."""
    x = np.random.default_rng(0).integers(1, 4, size=(200, 5))
    x[:, 0], x[::2, 3:] = 9, 0
    return x, (x[:, 1] == 2).astype(int)


def test_an_arrays_whole_numbers_are_tokens_as_they_stand():
    x, y = whole_numbers()
    write_h5(x=x, y=y)
    layers = [{"type": "embedding", "size": 4, "name": "vectors"}, {"type": "gru", "units": 8}, dense()]
    result = fit(layers=layers, optimizer={"lr": 0.05}, train={"epochs": 12})
    assert result["val_accuracy"] == 1
    vectors = load(result["run"]).features(x[:1], "vectors").reshape(5, 4)
    assert vectors.any(axis=1).tolist() == [True, True, True, False, False]
    assert_classifies_alike(result, {"x": x.astype("float32")}, x)
    assert gradcheck("config.yaml")["passed"]


def test_a_run_from_another_keeps_the_vectors_that_its_own_rows_lack():
    x, y = whole_numbers()
    write_h5(x=x, y=y)
    source = fit(layers=["embedding_bag", dense()])
    write_h5(x=np.minimum(x, 3), y=y)
    start = train("config.yaml", ["train.epochs=0"], from_run=source["run"])
    assert load(start["run"]).probabilities(x) == pytest.approx(load(source["run"]).probabilities(x))


@pytest.mark.parametrize(
    ("shift", "keys", "message"),
    [(0.5, {}, "whole numbers from 0"), (-1, {}, "holds -1"), (0, {"vocabulary": 9}, "at least 10")],
)
def test_numbers_that_are_no_indices_are_refused(shift, keys, message):
    x, y = whole_numbers()
    write_h5(x=x + shift, y=y)
    with pytest.raises(InputError, match=message):
        fit(layers=[{"type": "embedding", **keys}, dense()])
