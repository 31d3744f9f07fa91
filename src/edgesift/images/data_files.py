"""The files that labelled data is made of, which no command may write over."""

from contextlib import suppress
from pathlib import Path

from edgesift.errors import DataError
from edgesift.images.readers.csv import read_table
from edgesift.images.readers.mnist_cifar import is_record_file
from edgesift.images.readers.walk import files_under, is_image


def data_files(data: Path) -> list[str]:
    """A folder's images and files of records, or a CSV file and the images that it lists."""
    if data.is_dir():
        return list(files_under(str(data), lambda entry: is_record_file(entry.name) or is_image(entry)))
    with suppress(DataError, OSError):  # `open_data` says what is wrong with it.
        return [str(data), *(example.name for example in read_table(data).examples)]
    return [str(data)]
