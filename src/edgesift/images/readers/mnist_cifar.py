"""MNIST and CIFAR in their original binary formats: many small images to a file."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from edgesift.errors import DataError
from edgesift.images.decode.pixels import shown
from edgesift.images.readers.index import Example, Index, Part, class_name
from edgesift.images.readers.walk import entries, is_folder
from edgesift.images.types import Pixels

_IDX_IMAGES = re.compile(r"(?P<set>.+)-images(?P<dot>[-.])idx3-ubyte(\.gz)?")
_IDX_UINT8 = b"\0\0\x08"
# For each file: the label bytes before each image, of which the last counts, and the file of class names.
_CIFAR_FILES = {
    **{f"data_batch_{number}.bin": (1, "batches.meta.txt") for number in range(1, 6)},
    "test_batch.bin": (1, "batches.meta.txt"),
    "train.bin": (2, "fine_label_names.txt"),
    "test.bin": (2, "fine_label_names.txt"),
}
_CIFAR_PLANES = (3, 32, 32)


def read_records(folder: Path) -> Index | None:
    """None unless the folder, or the only folder in it (as an archive unpacks), holds such files."""
    content = entries(str(folder))
    files = [Path(entry) for entry in content if not is_folder(entry)]
    examples = _read_mnist(files) or _read_cifar(files)
    if examples:
        return Index(examples)
    if any(file.name == "data_batch_1" for file in files):
        raise DataError(f"{shown(folder)} holds CIFAR's Python version, which is pickled: use the binary one")
    folders = [entry for entry in content if is_folder(entry)]
    if len(folders) == 1 and not folders[0].is_symlink():
        return read_records(Path(folders[0]))
    return None


def is_record_file(name: str) -> bool:
    return name.endswith(("-ubyte", "-ubyte.gz")) or any(
        name in (file, names) for file, (_, names) in _CIFAR_FILES.items()
    )


def _read_mnist(files: list[Path]) -> list[Example]:
    sets = {}
    for file in files:
        match = _IDX_IMAGES.fullmatch(file.name)
        if not match or match["set"] in sets:  # torchvision keeps each file both packed and unpacked.
            continue
        name = f"{match['set']}-labels{match['dot']}idx1-ubyte"
        partner = next((other for other in files if other.name in (name, f"{name}.gz")), None)
        if partner is None:
            raise DataError(f"{shown(file)} has no {name} beside it")
        images, labels = _read_idx(file, dimensions=3), _read_idx(partner, dimensions=1)
        if len(images) != len(labels):
            raise DataError(f"{shown(file)} has {len(images)} images, but {name} has {len(labels)} labels")
        sets[match["set"]] = file, images[..., None], labels
    if len(sets) > len({_part(file) for file, _, _ in sets.values()}):
        raise DataError(f"{shown(files[0].parent)} mixes the sets {', '.join(sets)}: keep only one pair")
    names = _numbered(1 + max((int(labels.max(initial=0)) for _, _, labels in sets.values()), default=0))
    return [example for found in sets.values() for example in _examples(*found, names)]


def _read_idx(file: Path, dimensions: int) -> Pixels:
    content = file.read_bytes()
    try:
        if content.startswith(b"\x1f\x8b"):  # Browsers may unpack a download and keep its name.
            content = gzip.decompress(content)
        magic, *shape = struct.unpack_from(f">4s{dimensions}I", content)
    except (OSError, EOFError, zlib.error, struct.error):
        raise DataError(f"{shown(file)} is damaged or cut short") from None
    if magic != _IDX_UINT8 + bytes([dimensions]):
        raise DataError(f"{shown(file)} is not an idx file of bytes in {dimensions} dimensions")
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions)
    if len(values) != math.prod(shape):
        raise DataError(f"{shown(file)} holds {len(values)} values, but its header says {math.prod(shape)}")
    return values.reshape(shape)


def _read_cifar(files: list[Path]) -> list[Example]:
    examples = []
    for file in files:
        if file.name not in _CIFAR_FILES:
            continue
        label_bytes, names_file = _CIFAR_FILES[file.name]
        size, record = file.stat().st_size, label_bytes + math.prod(_CIFAR_PLANES)
        if size == 0 or size % record:
            raise DataError(f"{shown(file)} is cut short: it is no whole number of {record}-byte images")
        records = np.asarray(np.memmap(file, np.uint8, "r")).reshape(-1, record)
        labels = records[:, label_bytes - 1]
        names = _listed(file.with_name(names_file)) or _numbered(10**label_bytes)
        if labels.max() >= len(names):
            raise DataError(f"{shown(file)} has the label {labels.max()}, but only {len(names)} classes")
        images = records[:, label_bytes:].reshape(-1, *_CIFAR_PLANES).transpose(0, 2, 3, 1)
        examples += _examples(file, images, labels, names)
    return examples


def _listed(file: Path) -> list[str]:
    lines = file.read_text("utf-8-sig", "replace").splitlines() if file.exists() else []
    return [class_name(line) for line in lines if line.strip()]


def _numbered(count: int) -> list[str]:
    """Padded with zeros, so that sorting the names keeps the order of the labels."""
    return [str(number).zfill(len(str(count - 1))) for number in range(count)]


def _part(file: Path) -> Part:
    return Part.TEST if re.search("t10k|test", file.name) else Part.TRAIN


def _examples(file: Path, images: Pixels, labels: Pixels, names: list[str]) -> list[Example]:
    part, prefix = _part(file), f"{file}, image "
    return [
        Example(f"{prefix}{number}", names[label], part, array=image)
        for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True))
    ]
