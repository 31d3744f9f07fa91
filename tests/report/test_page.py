import base64
import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import edgesift
from edgesift.model import Threshold
from edgesift.preprocessing import Preprocessing
from edgesift.report import Origin, render_report
from tests.cell_graphs import colour_finder
from tests.report.support import (
    MARKUP,
    Page,
    awkward_report,
    calibrated_on,
    labelled,
    mirror_model,
    report,
    text,
)

CAT, DOG, FOX = range(3)
# Each image's logits for cat, dog and fox, in tenths, and its label.
KNOWN = [
    *[((50, 0, 0), CAT)] * 4,
    ((10, 20, 0), CAT),
    *[((0, 50, 0), DOG)] * 2,
    ((30, 0, 0), DOG),
    ((0, 0, 40), DOG),
    ((20, 0, 0), DOG),
]


@pytest.fixture(scope="module")
def known():
    return Page(report(mirror_model(["cat", "dog", "fox"]), *zip(*KNOWN, strict=True)))


def thumbnails(page):
    sources = [image.get("src").split(",")[1] for image in page.all("mistakes", "img")]
    return [np.array(Image.open(io.BytesIO(base64.b64decode(source)))) for source in sources]


def test_accuracy_has_wilsons_interval(known):
    assert [text(tile) for tile in known.all("summary", "p[@class='tile']")][:2] == [
        "60.0% accuracy probably 31.3% to 83.2%",
        "4 wrong of 10 test images",
    ]
    assert "always answering cat would score 50.0%" in known.text("summary")


def test_the_matrix_has_labels_down_and_answers_across(known):
    assert known.rows("confusion") == [["cat", "4", "1", ""], ["dog", "2", "2", "1"], ["fox", "", "", ""]]
    assert text(known.all("confusion", "li")[0]) == "dog taken for cat 2 images"


def test_mistakes_come_most_confident_first_with_the_pixels_that_the_model_saw(known):
    assert [text(caption) for caption in known.all("mistakes", "figcaption")] == [
        "label dog said fox 96.5% sure image 8",
        "label dog said cat 90.9% sure image 7",
        "label dog said cat 78.7% sure image 9",
        "label cat said dog 66.5% sure image 4",
    ]
    assert [pixels.tolist() for pixels in thumbnails(known)[:2]] == [[[0, 0, 40]], [[30, 0, 0]]]


def test_every_mistake_is_listed_under_its_mix_up(known):
    assert [[text(line) for line in mix_up] for mix_up in known.all("mistakes", "details")] == [
        ["dog taken for cat: 2", "image 7 90.9%", "image 9 78.7%"],
        ["cat taken for dog: 1", "image 4 66.5%"],
        ["dog taken for fox: 1", "image 8 96.5%"],
    ]


def test_the_strongest_cell_is_drawn_on_the_input_but_not_for_the_background():
    model = colour_finder(Preprocessing(16, 32, region=(0.5, 0, 1, 1)))
    pixels = np.zeros((2, 16, 32, 3), np.uint8)
    pixels[0, 4:8, 24:28, 0] = 200
    page = Page(report(model, pixels, [1, 1]))
    on_red, on_empty = (figure.find(".//rect") for figure in page.all("mistakes", "figure"))
    assert [on_red.get(name) for name in ("x", "y", "width", "height")] == [
        "75.0%",
        "25.0%",
        "12.5%",
        "25.0%",
    ]
    assert on_empty is None


def test_both_axes_of_each_chart_are_named(known):
    assert {"frames forwarded", "recall"} <= set(map(text, known.all("forwarding", "text")))
    assert {"microseconds (µs) an image", "accuracy"} <= set(map(text, known.all("speed", "text")))


def test_recall_against_the_share_forwarded(known):
    # Five calibration images promise little, so all that might be the class passes.
    assert known.rows("forwarding") == [
        ["dog", "5", "40.0%", "30.0%", "100%", "100%"],
        ["cat", "5", "80.0%", "60.0%", "100%", "100%"],
    ]
    asked, top1 = known.all("forwarding", "circle")[2:]
    assert [(dot.get("cx"), dot.get("cy")) for dot in (asked, top1)] == [
        ("100.0%", "0.0%"),
        ("60.0%", "20.0%"),
    ]
    # Asked for half: by their probability of cat, four cats and two dogs.
    assert known.all("forwarding", "polyline")[1].get("points").startswith("60.0,20.00 ")


def test_a_model_without_scores_has_no_forwarding_to_show():
    model = mirror_model(["cat", "dog", "fox"])
    images = labelled(model, *zip(*KNOWN, strict=True))
    page = Page(render_report(edgesift.load(model), images, Origin("m.sift", "photos")))
    assert "no calibration scores" in page.text("forwarding")


def test_a_class_without_images_is_named(known):
    assert (
        "No test image for 1 class, so this page cannot say how well the model finds it: fox."
        in known.text("summary")
    )


def test_one_stage_is_one_row_and_its_layers_add_up(known):
    assert [row[:2] for row in known.rows("speed")] == [
        ["0 auto, fast, medium, slow", "60.0% 31.3% to 83.2%"]
    ]
    layers = known.rows("layers")
    assert layers[-1][0] == "head0 sparse dense"
    assert sum(float(row[3].strip("<>%")) for row in layers) == pytest.approx(100, abs=0.3)


def test_every_exit_is_scored_and_auto_uses_the_temperature_of_its_own():
    stages = [{"stop": Threshold(0.8), "temperature": 2}, {"shift": 1}, {}, {"shift": 1}]
    model = mirror_model(["no", "yes"], stages)
    page = Page(report(model, [(60, 0)] * 4 + [(5, 0)], [0, 0, 0, 1, 1]))
    assert [(row[0], row[1].split()[0], row[3]) for row in page.rows("speed")] == [
        ("0 fast", "60.0%", "80.0%"),
        ("1", "40.0%", "0%"),
        ("2 medium", "60.0%", "0%"),
        ("3 slow", "40.0%", "20.0%"),
        ("A auto", "80.0%", ""),
    ]
    heights = [float(dot.get("cy").rstrip("%")) for dot in page.all("speed", "circle")]
    assert heights[4] < heights[0] == heights[2] < heights[1]
    assert text(page.all("mistakes", "figcaption")[0]) == "label yes said no 95.3% sure image 3"
    assert [row[4] for row in page.rows("speed")] == ["75.0%", "", "", "100%", ""]
    assert [text(title) for title in page.all("stopping", "h3")] == [
        "Easy images: answered at exit 0",
        "Hard images: answered at exit 3",
    ]
    assert [text(label) for label in page.all("stopping", "g/text")] == ["0", "1", "2", "3", "A"]
    (thresholds,) = page.all("stopping", "polyline")
    assert len(thresholds.get("points").split()) == 3


def test_no_mistakes_still_leave_an_interval():
    page = Page(report(mirror_model(["no", "yes"]), [(255, 0), (0, 255)] * 10, [0, 1] * 10))
    assert "100% accuracy probably 83.9% to 100%" in page.text("summary")
    assert "made no mistakes" in page.text("mistakes")


@pytest.mark.parametrize(("shape", "shown"), [((8, 20, 3), (8, 20, 3)), ((320, 80, 1), (160, 40))])
def test_thumbnails_keep_their_proportions(shape, shown):
    model = mirror_model(["no", "yes"], shape=shape)
    values = np.full((30, np.prod(shape)), 200)
    values[:, 1] = 190
    pictures = thumbnails(Page(report(model, values, [1] * 30)))
    assert [picture.shape for picture in pictures] == [shown] * 24
    assert np.median(pictures[0]) == 200


def test_a_thousand_classes_and_a_hundred_layers_stay_small():
    model = mirror_model([f"kind {index}" for index in range(1000)], layers=100)
    labels = np.r_[np.arange(1000), np.arange(1000), [999] * 5]
    answers = np.r_[np.arange(1000), np.roll(np.arange(1000), 1), [500] * 5]
    html = report(model, 90 * np.eye(1000)[answers], labels)
    page = Page(html)
    assert len(page.all("mistakes", "details/p")) == 1005
    listed = html.rindex(b"</details>", 0, html.index(b'id="forwarding"')) - html.index(b'class="mix-ups"')
    assert listed < 150 * 1005 and len(html) - listed < 250_000
    matrix = {row[0]: [int(cell or 0) for cell in row[1:]] for row in page.rows("confusion")}
    assert np.shape(list(matrix.values())) == (21, 21)
    assert sum(map(sum, matrix.values())) == 2005
    assert matrix["kind 999"][list(matrix).index("kind 500")] == 5
    assert "980 others" in matrix
    assert len(page.all("forwarding", "figure")) == 24
    assert len(page.rows("forwarding")) == 1000
    assert page.rows("forwarding")[0][:3] == ["kind 999", "7", "14.3%"]
    assert len(page.rows("layers")) >= 101


def test_memory_stays_far_below_that_of_all_the_logits():
    model = mirror_model([str(index) for index in range(200)])
    random = np.random.default_rng(0)
    values = random.integers(99, size=(40_000, 200))
    images = labelled(model, values, np.r_[random.integers(200, size=2000), values[2000:].argmax(axis=1)])
    classifier = edgesift.load(calibrated_on(model, images.spread(2000)))
    tracemalloc.start()
    try:
        render_report(classifier, images, Origin("m.sift", "photos"))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40_000 * 200 * 8


def test_users_text_stays_text_and_nothing_is_fetched():
    page = Page(awkward_report())
    for section in ("confusion", "mistakes", "forwarding", "layers", "model"):
        assert MARKUP in page.text(section)
    assert "ミソサザイ" in page.text("confusion")
    assert page.root.find(".//script") is None
    assert page.root.find(".//*[@id='injected']") is None
    links = [
        element.get(name) for element in page.root.iter() for name in ("src", "href") if element.get(name)
    ]
    assert all(link.startswith(("#", "data:")) for link in links)
