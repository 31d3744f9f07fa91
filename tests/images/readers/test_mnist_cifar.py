import gzip
import struct

import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import open_data
from edgesift.preprocessing import Preprocessing

RANDOM = np.random.default_rng(0)
DIGITS = RANDOM.integers(0, 256, (60, 9, 7), np.uint8)
PHOTOS = RANDOM.integers(0, 256, (60, 32, 32, 3), np.uint8)
LABELS = np.arange(60, dtype=np.uint8) % 12


def write_mnist(folder, suffix="", pack=bytes):
    for name, rows in (("train", slice(50)), ("t10k", slice(50, 60))):
        for kind, array in (("images-idx3", DIGITS[rows]), ("labels-idx1", LABELS[rows])):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            (folder / f"{name}-{kind}-ubyte{suffix}").write_bytes(pack(header + array.tobytes()))


def write_cifar(file, rows, *labels):
    file.parent.mkdir(exist_ok=True)
    planes = PHOTOS.transpose(0, 3, 1, 2).reshape(60, -1)
    file.write_bytes(np.column_stack([*labels, planes])[rows].tobytes())


@pytest.mark.parametrize("forms", [[("", bytes)], [(".gz", gzip.compress)], [("", bytes), (".gz", bytes)]])
def test_mnist(tmp_path, forms):
    for suffix, pack in forms:
        write_mnist(tmp_path, suffix, pack)
    data = open_data(tmp_path)
    assert (len(data), data.typical_shape(), data.classes[9:]) == (60, (9, 7, 1), ("09", "10", "11"))
    images, _ = data.for_evaluation(Preprocessing(9, 7, 1))
    assert np.array_equal(images.pixels(slice(None))[..., 0], DIGITS[50:])
    assert np.array_equal(images.labels, LABELS[50:])
    resized = data.split(Preprocessing(16, 16))
    assert images.seen_in(resized.test.fingerprints).all()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "no train-labels-idx1-ubyte beside it"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "holds 49 values, but its header says 50"),
        (lambda file: file.write_bytes(gzip.compress(file.read_bytes())[:20]), "cut short"),
        (lambda file: file.write_text("<html>Not found</html>"), "not an idx file"),
        (lambda file: file.write_bytes(b"\0\0\x08\x01\0\0\0\x01\x05"), "50 images, but .* has 1 labels"),
    ],
)
def test_damaged_mnist(tmp_path, damage, cause):
    write_mnist(tmp_path)
    damage(tmp_path / "train-labels-idx1-ubyte")
    with pytest.raises(DataError, match=cause):
        open_data(tmp_path)


def test_cifar_10_as_its_archive_unpacks(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    write_cifar(folder / "data_batch_1.bin", slice(50), LABELS % 2)
    write_cifar(folder / "test_batch.bin", slice(50, 60), LABELS % 2)
    (folder / "batches.meta.txt").write_text("truck\nbird\n\n")
    images, _ = open_data(tmp_path).for_evaluation(Preprocessing(32, 32))
    assert np.array_equal(images.pixels(slice(None)), PHOTOS[50:])
    assert [images.classes[label] for label in images.labels] == ["truck", "bird"] * 5


def test_cifar_100_uses_the_fine_labels(tmp_path):
    write_cifar(tmp_path / "train.bin", slice(50), LABELS * 0, LABELS)
    write_cifar(tmp_path / "test.bin", slice(50, 60), LABELS * 0, LABELS)
    images, _ = open_data(tmp_path).for_evaluation(Preprocessing(32, 32))
    assert np.array_equal(images.pixels(slice(None)), PHOTOS[50:])
    assert np.array_equal(images.labels, LABELS[50:])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("data_batch_1.bin", bytes(3000), "cut short"),
        ("data_batch_1.bin", b"\x0a" * 3073, "label 10, but only 10 classes"),
        ("data_batch_1", b"", "Python version"),
    ],
    ids=["short", "label", "pickle"],
)
def test_unusable_cifar(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        open_data(tmp_path)
