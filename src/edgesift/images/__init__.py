"""Decoding, the one preprocessing, labelled sets and their splits."""

from edgesift.images.data import LabelledData, open_data
from edgesift.images.decode.formats import MAX_PIXELS
from edgesift.images.decode.pixels import ImageLike, preprocess
from edgesift.images.labelled import LabelledImages, Splits
from edgesift.images.readers.walk import image_files, video_files

__all__ = [
    "MAX_PIXELS",
    "ImageLike",
    "LabelledData",
    "LabelledImages",
    "Splits",
    "image_files",
    "open_data",
    "preprocess",
    "video_files",
]
