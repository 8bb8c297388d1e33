import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import neurosim as ns
from neurosim.data import mnist

IMAGES = np.arange(5 * 4 * 3, dtype=np.uint8).reshape(5, 4, 3)
LABELS = np.array([3, 1, 4, 1, 5], np.uint8)
FILE_ARRAYS = dict(zip(mnist.SHA256, [IMAGES, LABELS, IMAGES[:2] + 1, LABELS[:2]], strict=True))


def encode_idx(array):
    code = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}[array.dtype.str[1:]]
    header = bytes([0, 0, code, array.ndim]) + b"".join(n.to_bytes(4, "big") for n in array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_data_set(directory, format_name=str, compress=bytes, **replacements):
    for name, array in (FILE_ARRAYS | replacements).items():
        path = directory / format_name(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(compress(encode_idx(array)))
    return directory


@given(arrays.from_dtype(np.dtype(bool)), arrays.array_shapes(min_side=0).flatmap(lambda s: arrays.arrays("i2", s)))
def test_idx_round_trip(tmp_path, is_compressed, array):
    (tmp_path / "a").write_bytes((gzip.compress if is_compressed else bytes)(encode_idx(array)))
    np.testing.assert_array_equal(mnist.read_idx(tmp_path / "a"), array, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an IDX file"),
        (b"<html>403 Forbidden</html>", "not an IDX file"),
        (encode_idx(IMAGES)[:9], "truncated"),
        (encode_idx(IMAGES)[:-1], "truncated"),
        (encode_idx(IMAGES) + b"\0", "too long"),
        (gzip.compress(encode_idx(IMAGES))[:-12], "damaged"),
        (gzip.compress(encode_idx(IMAGES))[:-8] + bytes(8), "damaged"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "header may be damaged"),
    ],
    ids=range(8),
)
def test_the_error_names_an_invalid_file_and_its_defect(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(ns.NeurosimError, match=f"bad.*{message}"):
        mnist.read_idx(tmp_path / "bad")


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lambda content: gzip.compress(gzip.compress(content))])
@pytest.mark.parametrize(
    "format_name",
    [
        str,
        str.upper,
        lambda name: name + ".gz",
        lambda name: name + " (1).gz",
        lambda name: name.replace("-idx", ".idx"),
        lambda name: name.replace("-", "_"),
        lambda name: f"MNIST/raw/{name}",
        lambda name: f"{name}/{name}",
        lambda name: "emnist-digits-" + name.replace("t10k", "test"),
    ],
)
def test_common_file_name_variants_are_read(tmp_path, format_name, compress):
    (tmp_path / "._train-images-idx3-ubyte").write_bytes(b"an AppleDouble metadata file")
    digits = mnist.load(write_data_set(tmp_path, format_name, compress))
    actual = digits.train_images, digits.train_labels, digits.test_images, digits.test_labels
    assert all(np.array_equal(a, b) for a, b in zip(actual, FILE_ARRAYS.values(), strict=True))
    assert not digits.official


def test_the_archive_of_keras_is_read(tmp_path):
    np.savez(path := tmp_path / "mnist.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    digits = mnist.load(path)
    assert (digits.train_images == IMAGES).all()
    assert digits.test_labels.tolist() == [3, 1]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="can't read x_train"):
        mnist.load(path)


def test_equal_copies_are_accepted_but_different_data_sets_are_ambiguous(tmp_path):
    write_data_set(tmp_path / "a")
    write_data_set(tmp_path / "b", compress=gzip.compress)
    assert len(mnist.read(tmp_path).train_images) == 5
    write_data_set(tmp_path / "b", **{"train-labels-idx1-ubyte": LABELS + 1})
    with pytest.raises(ValueError, match="differ"):
        mnist.read(tmp_path)


def test_an_incomplete_or_inconsistent_data_set_is_rejected(tmp_path):
    with pytest.raises(FileNotFoundError, match="lacks train-images"):
        mnist.read(tmp_path)
    with pytest.raises(ValueError, match="each of 5 images"):
        mnist.read(write_data_set(tmp_path, **{"train-labels-idx1-ubyte": LABELS[:4]}))
    with pytest.raises(ValueError, match="must hold images"):
        mnist.read(write_data_set(tmp_path, **{"t10k-images-idx3-ubyte": LABELS}))


@pytest.fixture
def mirror_url(tmp_path, monkeypatch):
    """The URL of a loopback server with the small data set, whose checksums replace MNIST's."""
    served_directory = write_data_set(tmp_path / "served", lambda name: name + ".gz", gzip.compress)
    monkeypatch.setattr(
        mnist, "SHA256", {name: hashlib.sha256(encode_idx(a)).hexdigest() for name, a in FILE_ARRAYS.items()}
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served_directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_download_is_verified_and_not_repeated(tmp_path, mirror_url):
    assert mnist.read(mnist.download(tmp_path / "new", url=mirror_url)).official
    assert mnist.read(mnist.download(tmp_path / "new", url=f"{mirror_url}/gone")).official


def test_a_failed_download_leaves_no_file(tmp_path, mirror_url):
    with pytest.raises(OSError, match="404"):
        mnist.download(tmp_path / "new", url=f"{mirror_url}/gone")
    (tmp_path / "served/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(IMAGES + 1)))
    with pytest.raises(ValueError, match="checksum"):
        mnist.download(tmp_path / "new", url=mirror_url)
    assert not list((tmp_path / "new").iterdir())


def test_a_download_never_replaces_a_users_file(tmp_path, mirror_url):
    (user_file := tmp_path / "train-images-idx3-ubyte.gz").write_bytes(encode_idx(IMAGES + 1))
    with pytest.raises(OSError, match="not the MNIST file"):
        mnist.download(tmp_path, url=mirror_url)
    assert user_file.read_bytes() == encode_idx(IMAGES + 1)


def test_the_sample_is_credited_and_has_every_digit():
    digits = mnist.load()
    assert (digits.train_images.shape, digits.test_images.shape) == ((8000, 28, 28), (2000, 28, 28))
    assert digits.train_labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert set(digits.test_labels) == set(range(10))
    assert "LeCun" in digits.description


def test_the_sample_is_part_of_the_official_set(data_directory):
    full_set, sample = mnist.load(data_directory / "mnist"), mnist.sample()
    assert full_set.official
    assert np.array_equal(sample.train_images, full_set.train_images[:8000])
    assert np.array_equal(sample.test_images, full_set.test_images[::5])
    assert np.array_equal(sample.test_labels, full_set.test_labels[::5])
