"""A coloured patch is found where it was drawn, whatever the preprocessing does to the picture."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

import edgesift
from edgesift.model import AveragePool, Window, load_model, save_model
from edgesift.model.cascade import cascade_of, mirrored
from edgesift.model.class_maps import class_maps
from edgesift.preprocessing import WHOLE, Preprocessing
from tests.cell_graphs import colour_finder, global_max
from tests.graphs import Graph, with_exits

RED, GREEN = (255, 0, 0), (0, 200, 0)


def picture(size, patches):
    image = Image.new("RGB", size)
    for colour, box in patches.items():
        image.paste(colour, np.rint(np.multiply(box, size * 2)).astype(int).tolist())
    return image


@pytest.mark.parametrize(
    ("fit", "region", "size", "box"),
    [
        ("stretch", WHOLE, (160, 120), (0.75, 0.25, 0.875, 0.5)),
        ("stretch", (0.2, 0.5, 0.6, 1), (160, 120), (0.5, 0.625, 0.55, 0.75)),
        ("crop", WHOLE, (160, 160), (0.75, 0.375, 0.875, 0.5)),
        ("crop", (0.2, 0.5, 1, 1), (400, 160), (0.7, 0.625, 0.75, 0.75)),
    ],
)
def test_the_box_is_in_the_upright_picture(fit, region, size, box, tmp_path):
    classifier = edgesift.load(colour_finder(Preprocessing(16, 32, 3, fit, region)))
    upright, file, exif = picture(size, {RED: box}), io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", exif=exif)
    (tmp_path / "turned.jpg").write_bytes(file.getvalue())
    for form in (upright, np.asarray(upright), file.getvalue(), Image.open(file), tmp_path / "turned.jpg"):
        assert classifier.predict(form).where == pytest.approx(box)


@pytest.mark.parametrize("target", [None, "reference"])
def test_any_class_has_a_box_but_the_background(target):
    classifier = edgesift.load(colour_finder(), target)
    red, green = (0.75, 0.25, 0.875, 0.5), (0, 0.75, 0.125, 1)
    pixels = classifier.preprocess(picture((64, 64), {RED: red, GREEN: green}))
    ((index, _, cells),) = classifier.stages_with_cells(pixels, [0])
    assert [classifier.where(index, cell) for cell in cells] == [red, green, None]
    assert classifier.predict_at(pixels, [0])[0].where == red
    lower_half = Preprocessing(16, 32, region=(0, 0.5, 1, 1))
    assert classifier.where(index, cells[0], settings=lower_half) == (0.75, 0.625, 0.875, 0.75)
    nothing = classifier.predict(0 * pixels)
    assert (nothing.label, nothing.where) == ("empty", None)


def test_a_pooled_head_has_no_box():
    classifier, pixels = edgesift.load(with_exits()), np.zeros((12, 10, 3), np.uint8)
    assert classifier.predict(pixels).where is None
    assert classifier.predict_at(pixels, [1])[1].where is None


def test_a_cascades_smaller_and_mirrored_members_agree_on_the_place():
    large, box = colour_finder(), (0.75, 0.25, 0.875, 0.5)
    members = {"small": colour_finder(Preprocessing(8, 16), cell=2), "large": large, "flip": mirrored(large)}
    classifier = edgesift.load(cascade_of(members))
    predictions = classifier.predict_at(classifier.preprocess(picture((64, 64), {RED: box})), range(3))
    assert [each.where for each in predictions.values()] == [box] * 3


def test_a_local_average_covers_its_window_within_the_picture():
    graph = Graph((4, 8, 3))
    scores = graph.conv(graph.normalised(), 2, (1, 1))
    global_max(graph, graph.op(AveragePool, scores, window=Window((3, 3), padding=(1, 1, 1, 1))))
    (class_map,) = class_maps(graph.model())
    assert (class_map.box(0), class_map.box(2 * 8 + 3)) == ((0, 0, 0.25, 0.5), (0.25, 0.25, 0.625, 1))


@pytest.mark.parametrize(("background", "index"), [(None, 2), ("", None), ("green", 1)])
def test_the_background_is_kept_in_the_file_and_in_a_cascade(background, index, tmp_path):
    save_model(cascade_of({"only": replace(colour_finder(), background=background)}), tmp_path / "m.sift")
    assert load_model(tmp_path / "m.sift").background_index == index


def test_a_background_that_is_no_class_is_refused():
    with pytest.raises(edgesift.ModelError, match="'blue' is not a class"):
        replace(colour_finder(), background="blue")
