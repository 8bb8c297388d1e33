"""Binary patterns and digits from tables."""

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim.data import mnist
from neurosim.data.patterns import read_patterns

IMAGES = np.pad(np.random.default_rng(0).integers(256, size=(14, 26, 26), dtype=np.uint8), [(0, 0), (1, 1), (1, 1)])
LABELS = np.arange(14) % 10
PIXELS = pd.DataFrame(IMAGES.reshape(14, -1)).add_prefix("pixel")
LABELLED = pd.concat([pd.Series(LABELS, name="label"), PIXELS], axis=1)


@pytest.mark.parametrize(
    "text",
    ["0001\n1011\n", "bits\n0001\n\n1011\n", "name,bits\na,0001\nb,1011\n", "0,0,0,255\n255,0,255,255\n"],
)
def test_bit_strings_and_bytes(write_file, text):
    assert read_patterns(write_file(text)).tolist() == [[-1, -1, -1, 1], [1, -1, 1, 1]]
    assert read_patterns(write_file(text), shape=(2, 2)).shape == (2, 2, 2)


def test_bit_strings_may_be_longer_than_any_number(write_file):
    bits = np.random.default_rng(0).integers(2, size=(3, 5000))
    assert np.array_equal(read_patterns(write_file("\n".join("".join(map(str, row)) for row in bits))) > 0, bits)


@pytest.mark.parametrize(
    ("text", "message"),
    [("0101\n011\n", "line 2.*4 bits"), ("0101\n0121\n", "line 2.*4 bits"), ("0,255,7\n", "value 3 is 7")],
)
def test_a_bad_pattern_is_reported(write_file, text, message):
    with pytest.raises(ns.NeurosimError, match=message):
        read_patterns(write_file(text))


def test_a_blank_last_column_without_a_header_is_ambiguous(write_file):
    path = write_file("1,0,1,\n0,0,1,\n")
    with pytest.raises(ns.NeurosimError, match=r"column 4.*ambiguous.*shape=\(3,\)"):
        read_patterns(path)
    assert read_patterns(path, shape=(3,)).tolist() == [[1, -1, 1], [-1, -1, 1]]
    with pytest.raises(ns.NeurosimError, match="have 3 values"):
        read_patterns(path, shape=(4,))


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (LABELLED, {"index": False}),
        (LABELLED.set_axis(["label", *range(784)], axis=1), {"index": False}),
        (LABELLED.set_axis(range(785), axis=1), {"index": False}),
        (LABELLED.iloc[:, ::-1].assign(note="ok"), {}),
        (LABELLED, {"index": False, "header": False}),
        (PIXELS.assign(label=LABELS), {"index": False, "header": False}),
    ],
)
def test_one_table_of_digits_is_split(tmp_path, table, options):
    table.to_csv(tmp_path / "digits.csv", **options)
    digits = mnist.load(tmp_path / "digits.csv")
    assert (len(digits.test_images), digits.train_images.dtype) == (2, np.uint8)
    assert np.array_equal(np.r_[digits.train_images, digits.test_images], IMAGES)
    assert np.array_equal(np.r_[digits.train_labels, digits.test_labels], LABELS)


def test_a_directory_of_tables(tmp_path):
    LABELLED.to_csv(tmp_path / "train.csv", index=False)
    PIXELS.to_csv(tmp_path / "test.csv", index=False)
    assert mnist.load(tmp_path).test_labels.tolist() == [2, 3]
    with pytest.raises(ns.NeurosimError, match="no column of labels"):
        mnist.load(tmp_path / "test.csv")
    LABELLED[:3].to_csv(tmp_path / "test.csv", index=False)
    digits = mnist.load(tmp_path)
    assert (len(digits.train_labels), digits.test_labels.tolist()) == (14, [0, 1, 2])
    LABELLED.assign(pixel5=256).to_csv(tmp_path / "train.csv", index=False)
    with pytest.raises(ns.NeurosimError, match="line 2, column 'pixel5': '256' does not fit in uint8"):
        mnist.load(tmp_path)
