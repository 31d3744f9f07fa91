import numpy as np
import pytest

from edgesift.errors import DataError
from edgesift.images import LabelledImages
from edgesift.images.labelled import fingerprint

PIXELS = np.arange(5 * 4, dtype=np.uint8).reshape(5, 2, 2, 1)


def test_fingerprints_never_change():
    assert fingerprint([b"a", b"bc"]).hex() == "ba7816bf8f"  # The start of SHA-256's published example.


def test_subsets_keep_pixels_labels_and_fingerprints_together():
    images = LabelledImages.from_arrays(PIXELS, [0, 1, 0, 1, 1], ["a", "b"])
    some = images.subset(images.labels == 1).subset([2, 0])
    assert (len(some), some.labels.tolist()) == (2, [1, 1])
    assert np.array_equal(some.pixels(slice(None)), PIXELS[[4, 1]])
    assert images.seen_in(some.fingerprints).tolist() == [False, True, False, False, True]
    assert not images.seen_in(None).any()


@pytest.mark.parametrize(
    ("pixels", "labels", "cause"),
    [
        (PIXELS / 255, [0] * 5, "must be uint8"),
        (PIXELS, [0] * 4, "as many labels"),
        (PIXELS, [0, 1, 2, 0, 1], "from 0 to 1"),
    ],
)
def test_bad_arrays(pixels, labels, cause):
    with pytest.raises(DataError, match=cause):
        LabelledImages.from_arrays(pixels, labels, ["a", "b"])
