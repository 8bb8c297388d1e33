import numpy as np
import pytest
from PIL import Image

import neurosim as ns
from neurosim.data import mnist
from neurosim.spins import (
    correlated_patterns,
    corrupt,
    overlap,
    prototypes,
    random_patterns,
    read_images,
    read_patterns,
)

X = np.array([[1, -1, 1, 1], [-1, -1, 1, -1]])


def test_generated_patterns_have_the_requested_overlaps():
    x = random_patterns(2, 100_000, rng=0)
    assert x[0] @ x[0] == 100_000 and abs(overlap(*x)) < 0.02
    assert random_patterns(1, 100_000, rng=0, activity=0.2).mean() == pytest.approx(-0.6, abs=0.02)
    assert overlap(*correlated_patterns(2, 100_000, 0.3, rng=0)) == pytest.approx(0.3, abs=0.02)
    assert np.array_equal(corrupt(x, 1), x) and np.array_equal(corrupt(x, 0), -x)


def test_corrupt_flips_both_signs_equally_with_the_seed_of_the_patterns():
    x = random_patterns(1, 100_000, rng=0)
    kept = corrupt(x, 0.8, rng=0) == x
    assert [kept[x > 0].mean(), kept[x < 0].mean()] == pytest.approx([0.8, 0.8], abs=0.01)


def test_mnist_prototypes_have_the_known_foreground_pixel_counts(data_directory):
    digits = mnist.read(data_directory / "mnist")
    foreground = (prototypes(digits.train_images > 127, digits.train_labels) > 0).sum(axis=(1, 2))
    assert foreground.tolist() == [136, 40, 88, 88, 57, 51, 86, 65, 99, 72]


@pytest.mark.parametrize(
    "text",
    [
        "1 -1 1 1\n-1 -1 1 -1\n",
        "a,b,c,d\r\n1,0,1,1\r\n\r\n0,0,1,0\r\n",
        "\ufeff+1;−1;+1;+1\n−1;−1;+1;−1",
        "# two patterns\n1.0\t0.0\t1.0\t1.0\n0.0\t0.0\t1.0\t0.0\n",
        ",0,1,2,3\n0,1,0,1,1\n1,0,0,1,0\n",
        "0,1,2,3\n1,-1,1,1\n-1,-1,1,-1\n",
    ],
)
def test_common_table_formats_are_read(tmp_path, text):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert np.array_equal(read_patterns(tmp_path / "p.csv"), X)


def test_files_written_by_numpy_are_read(tmp_path):
    np.save(tmp_path / "p.npy", X.reshape(2, 2, 2) > 0)
    np.savetxt(tmp_path / "one.txt", X[0])
    assert np.array_equal(read_patterns(tmp_path / "p.npy"), X.reshape(2, 2, 2))
    assert np.array_equal(read_patterns(tmp_path / "one.txt"), X[:1])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "1,0,1\n1,0\n0,0,1\n", r"p\.csv.*line 2"),
        ("p.csv", "1,0,1\n1,0,1\n0,0,1,1\n", r"p\.csv.*line 3"),
        ("p.csv", "1,,1\n1,,0\n", r"p\.csv: line 1, column 2: the cell is empty"),
        ("p.csv", "1,0,1\n1,2,1\n", r"p\.csv: row 2, value 2 is 2"),
        ("p.csv", "1,-1,-1\n1,1,0\n", r"p\.csv: row 2, value 3 is 0"),
        ("p.npy", "1,0,1", r"p\.npy is not a \.npy file"),
        ("p.png", "1,0,1", r"can't read the image .*p\.png"),
    ],
)
def test_errors_name_the_file_and_the_row(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ns.NeurosimError, match=message):
        read_patterns(tmp_path / name)


def test_images_of_every_mode_are_read_in_natural_order(tmp_path):
    foreground = random_patterns(6, (4, 5), rng=0) > 0
    transparent = np.zeros((4, 5, 4), np.uint8)
    transparent[..., 3] = 255 * foreground[3]
    images = {
        "1.bmp": Image.fromarray(~foreground[0]),
        "2.PNG": Image.fromarray(np.where(foreground[1], 150, 220).astype(np.uint8)).convert("RGB"),
        "3.png": Image.fromarray(np.where(foreground[2], 300, 60000).astype(np.uint16)),
        "10.png": Image.fromarray(transparent),
        "11.gif": Image.fromarray(~foreground[4]).convert("P"),
        "100.png": Image.fromarray((~foreground[5]).astype(np.uint8)),
    }
    for name, image in images.items():
        image.save(tmp_path / name)
    (tmp_path / "._1.png").write_text("resource fork")
    (tmp_path / "notes.txt").write_text("six images")
    assert np.array_equal(read_patterns(tmp_path) > 0, foreground)


def test_images_of_different_sizes_need_a_shape(tmp_path):
    Image.fromarray(X < 0).save(tmp_path / "a.png")
    Image.fromarray(np.kron(X, np.ones((3, 3))) < 0).save(tmp_path / "b.png")
    with pytest.raises(ns.NeurosimError, match=r"b\.png has \(6, 12\)"):
        read_patterns(tmp_path)
    assert np.array_equal(read_images(tmp_path, shape=(2, 4)), [X, X])


DRAWING = np.kron(random_patterns(3, (3, 4), rng=1), np.ones((8, 8), int))
PAGES = [Image.fromarray(page < 0).convert("L") for page in DRAWING]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[("a.jpg", "RGB"), ("a.jfif", "L"), ("a.jpeg", "CMYK"), ("a.webp", "RGB"), ("a.png", "LA"), ("a.png", "P")],
        *[("a.tif", "1"), ("a.tif", "F"), ("a.tif", "I"), ("a.tif", "CMYK"), ("a.pbm", "1"), ("a.tga", "RGBA")],
    ],
)
def test_an_image_gives_the_same_pattern_in_every_format(tmp_path, name, mode):
    PAGES[0].convert(mode).save(tmp_path / name)
    assert np.array_equal(read_patterns(tmp_path), DRAWING[:1])


@pytest.mark.parametrize(("name", "count"), [("a.tiff", 3), ("a.gif", 3), ("a.png", 3), ("a.jpg", 1)])
def test_every_page_is_read_except_camera_previews(tmp_path, name, count):
    PAGES[0].save(tmp_path / name, "MPO" if count == 1 else None, save_all=True, append_images=PAGES[1:])
    assert np.array_equal(read_images(tmp_path / name), DRAWING[:count])


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PAGES[0].rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    assert np.array_equal(read_images(tmp_path), DRAWING[:1])


def test_white_on_transparent_is_read_like_white_on_black(tmp_path):
    Image.merge("LA", [Image.new("L", PAGES[0].size, 255), PAGES[0]]).save(tmp_path / "a.png")
    assert np.array_equal(read_images(tmp_path), DRAWING[:1])


def test_an_unreadable_image_in_a_directory_raises(tmp_path):
    PAGES[0].save(tmp_path / "a.png")
    (tmp_path / "b.svg").write_text("<svg/>")
    with pytest.raises(ns.NeurosimError, match=r"b\.svg.*PNG"):
        read_images(tmp_path)
    Image.fromarray(np.array([[0, np.nan]], np.float32)).save(tmp_path / "c.tif")
    with pytest.raises(ns.NeurosimError, match=r"c\.tif\[0, 1\] is nan"):
        read_images(tmp_path / "c.tif")
