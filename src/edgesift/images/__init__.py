"""Decoding, the one preprocessing, labelled sets and their splits."""

from edgesift.images.data import LabelledData as LabelledData
from edgesift.images.data import open_data as open_data
from edgesift.images.decode.pixels import ImageLike as ImageLike
from edgesift.images.decode.pixels import preprocess as preprocess
from edgesift.images.labelled import LabelledImages as LabelledImages
from edgesift.images.labelled import Splits as Splits
from edgesift.images.readers.walk import image_files as image_files
from edgesift.images.readers.walk import video_files as video_files
